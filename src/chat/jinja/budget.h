// What keeps a downloaded template from taking unbounded time, memory or stack.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <mutex>
#include <vector>

namespace snug::chat::jinja {

constexpr std::size_t max_template_bytes = std::size_t{1} << 20;
constexpr std::size_t max_template_tokens = 250'000;
constexpr std::size_t max_name_bytes = 256;
constexpr int max_syntax_nesting = 100;  // of blocks and brackets
constexpr int max_depth = 800;           // of operations inside one another, through macro calls too
constexpr int max_value_nesting = 100;
constexpr std::int64_t max_range = 100'000;  // as in Jinja's sandbox

// What one rendering may use. A step is about one operation, one character examined or 128 bytes copied.
struct Limits {
  std::size_t steps = 0;
  std::size_t memory_bytes = 0;
  std::size_t output_bytes = 0;

  static Limits for_input(std::size_t input_bytes);
};

// From now on no rendering in this process may take more, however long its input. Each may still take 64 MiB.
void limit_memory(std::size_t bytes);

// While it lives, the functions below charge this thread's work and memory to it, and throw once it is spent.
class Budget {
 public:
  explicit Budget(const Limits& limits);
  Budget(const Budget&) = delete;
  Budget& operator=(const Budget&) = delete;
  ~Budget();

  static void spend(std::size_t steps = 1);
  static void spend_on_bytes(std::size_t bytes) { spend(1 + bytes / 128); }
  static void take_memory(std::size_t bytes);
  static void return_memory(std::size_t bytes) noexcept;

 private:
  Limits limits_;
  std::size_t steps_ = 0;
  std::size_t memory_bytes_ = 0;
  std::unique_lock<std::mutex> turn_;  // large renderings take turns, since no plan has counted their memory
};

// Every value allocates through this, so no operation can forget to account for what it builds.
template <typename T>
struct Metered {
  using value_type = T;
  static constexpr std::size_t item_bytes = sizeof(T);  // NOLINT(bugprone-sizeof-expression): T may be a pointer

  Metered() = default;
  template <typename Other>
  Metered(const Metered<Other>& /*other*/) {}

  T* allocate(std::size_t count) {
    Budget::take_memory(count * item_bytes);
    return std::allocator<T>().allocate(count);
  }
  void deallocate(T* pointer, std::size_t count) noexcept {
    Budget::return_memory(count * item_bytes);
    std::allocator<T>().deallocate(pointer, count);
  }
  bool operator==(const Metered&) const = default;
};

template <typename T>
using Vector = std::vector<T, Metered<T>>;

// Counts one level of recursion for as long as it lives.
class Nesting {
 public:
  Nesting(int& depth, int limit);
  Nesting(const Nesting&) = delete;
  Nesting& operator=(const Nesting&) = delete;
  ~Nesting() { --*depth_; }

 private:
  int* depth_;
};

}  // namespace snug::chat::jinja
