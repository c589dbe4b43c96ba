#include "memory/ring.h"

#include <algorithm>
#include <system_error>

#include "base/error.h"

namespace snug::memory {

Ring::Ring(Ledger& ledger, int slots, Bytes slot_bytes)
    : buffer_(ledger.allocate_touched(Tag::scratch, slot_bytes * slots)),
      slot_bytes_(slot_bytes),
      slots_(static_cast<std::size_t>(slots)) {
  threads_.reserve(most_threads);
  try {
    while (std::ssize(threads_) < std::min(slots, most_threads)) threads_.emplace_back([this] { serve(); });
  } catch (const std::system_error& error) {
    if (threads_.empty()) fail(Failure::memory, "cannot start a thread to read the model: {}", error.what());
  }
}

Ring::~Ring() {
  {
    const std::scoped_lock lock(mutex_);
    stopping_ = true;
  }
  asked_.notify_all();
  for (std::thread& thread : threads_) thread.join();
}

std::optional<int> Ring::start(const Pieces& pieces) {
  std::unique_lock lock(mutex_);
  const auto slot = std::ranges::find(slots_, State::free, &Slot::state);
  if (slot == slots_.end()) return std::nullopt;
  *slot = {.state = State::queued, .turn = ++turns_, .pieces = pieces};
  lock.unlock();
  asked_.notify_one();
  return static_cast<int>(slot - slots_.begin());
}

std::optional<Ring::Data> Ring::arrived(int slot) {
  const std::scoped_lock lock(mutex_);
  if (slots_[slot].state != State::done) return std::nullopt;
  if (slots_[slot].failure) std::rethrow_exception(slots_[slot].failure);
  return slots_[slot].data;
}

void Ring::release(int slot) {
  const std::scoped_lock lock(mutex_);
  State& state = slots_[slot].state;
  state = state == State::reading ? State::abandoned : State::free;
}

void Ring::wait() {
  std::unique_lock lock(mutex_);
  ended_.wait(lock, [this] { return news_; });
  news_ = false;
}

Ring::Slot* Ring::next_queued() {
  Slot* first = nullptr;
  for (Slot& slot : slots_) {
    if (slot.state == State::queued && (first == nullptr || slot.turn < first->turn)) first = &slot;
  }
  return first;
}

void Ring::read(Slot& slot) const {
  std::span<std::byte> room = buffer_.bytes().subspan(slot_bytes_ * (&slot - slots_.data()), slot_bytes_);
  try {
    for (std::size_t i = 0; i < slot.pieces.size() && slot.pieces.at(i).file != nullptr; ++i) {
      const FilePiece& piece = slot.pieces.at(i);
      slot.data.at(i) = piece.file->read_direct(piece.offset, piece.size, room).data();
      piece.file->check_unchanged();
      room = room.subspan(round_up(piece.size + os::InputFile::direct_slack, os::InputFile::direct_alignment));
    }
  } catch (...) {
    slot.failure = std::current_exception();
  }
}

void Ring::serve() {
  std::unique_lock lock(mutex_);
  while (!stopping_) {
    Slot* slot = next_queued();
    if (slot == nullptr) {
      asked_.wait(lock);
      continue;
    }
    slot->state = State::reading;
    lock.unlock();
    read(*slot);
    lock.lock();
    slot->state = slot->state == State::abandoned ? State::free : State::done;
    news_ = true;
    ended_.notify_one();
  }
}

}  // namespace snug::memory
