// Reads pieces of files on threads of its own, into a fixed number of slots, in the order they were asked for.
#pragma once

#include <array>
#include <condition_variable>
#include <cstdint>
#include <exception>
#include <mutex>
#include <optional>
#include <thread>
#include <vector>

#include "memory/ledger.h"
#include "os/file.h"

namespace snug::memory {

struct FilePiece {
  const os::InputFile* file = nullptr;  // none: nothing to read
  Bytes offset = 0;
  Bytes size = 0;
};

// One thread at a time may use it. It allocates nothing once made.
class Ring {
 public:
  using Pieces = std::array<FilePiece, 2>;
  using Data = std::array<const std::byte*, 2>;

  // What a slot needs for each piece, beyond its size.
  static constexpr Bytes piece_slack = os::InputFile::direct_slack + os::InputFile::direct_alignment;
  static constexpr int most_threads = 8;

  Ring(Ledger& ledger, int slots, Bytes slot_bytes);
  Ring(const Ring&) = delete;
  Ring& operator=(const Ring&) = delete;
  ~Ring();

  int slots() const { return static_cast<int>(slots_.size()); }

  // The slot that the pieces will come to, unless all are taken.
  std::optional<int> start(const Pieces& pieces);

  // Nothing while they are on their way. Throws if the read failed, or the file has changed.
  std::optional<Data> arrived(int slot);

  // A read that has not begun is dropped, and one that has keeps its slot until it ends.
  void release(int slot);

  // Returns when a read has ended since the last call.
  void wait();

 private:
  enum class State { free, queued, reading, abandoned, done };

  struct Slot {
    State state = State::free;
    std::uint64_t turn = 0;
    Pieces pieces;
    Data data{};
    std::exception_ptr failure;
  };

  Slot* next_queued();
  void read(Slot& slot) const;
  void serve();

  Buffer buffer_;
  Bytes slot_bytes_;
  std::vector<Slot> slots_;
  std::uint64_t turns_ = 0;
  bool news_ = false;
  bool stopping_ = false;
  std::mutex mutex_;
  std::condition_variable asked_;
  std::condition_variable ended_;
  std::vector<std::thread> threads_;
};

}  // namespace snug::memory
