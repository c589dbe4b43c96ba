// Threads that stay for the life of a model, and share out each loop as they get to it.
#pragma once

#include <atomic>
#include <condition_variable>
#include <exception>
#include <mutex>
#include <thread>
#include <vector>

namespace snug::cpu {

// One thread at a time may use it. A loop ends when its items are done, not when every thread has shown up, so a thread
// that the system has put aside holds up nothing that it has not begun.
class ThreadPool {
 public:
  explicit ThreadPool(int threads);  // counting the caller's
  ThreadPool(const ThreadPool&) = delete;
  ThreadPool& operator=(const ThreadPool&) = delete;
  ~ThreadPool();

  int size() const { return size_; }

  // Calls `body(item)` for each of [0, count). A thread takes at least `grain` neighbours at once, so a loop no longer
  // than that wakes nobody. Allocates nothing, and passes on an exception once all threads have left the loop.
  template <class Body>
  void for_each(int count, int grain, const Body& body) {
    run(count, grain, &body, [](const void* erased, int first, int end) {
      for (int item = first; item < end; ++item) (*static_cast<const Body*>(erased))(item);
    });
  }

 private:
  using RunItems = void (*)(const void* body, int first, int end);

  void run(int count, int grain, const void* body, RunItems run_items);
  bool work_on_loop();
  void serve();
  void stop();

  const int size_;
  const void* body_ = nullptr;
  RunItems run_items_ = nullptr;
  int count_ = 0;
  std::atomic<int> grain_ = 1;
  alignas(64) std::atomic<int> unclaimed_ = 0;  // whoever lowers it may read the loop's fields
  alignas(64) std::atomic<int> unfinished_ = 0;

  alignas(64) std::atomic<int> sleepers_ = 0;
  std::atomic<bool> stopping_ = false;
  std::mutex mutex_;
  std::condition_variable wake_;
  std::exception_ptr failure_;
  std::vector<std::thread> threads_;
};

}  // namespace snug::cpu
