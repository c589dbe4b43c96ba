#include "store/transfer.h"

#include <algorithm>
#include <charconv>
#include <condition_variable>
#include <exception>
#include <mutex>
#include <thread>
#include <vector>

#include "base/error.h"
#include "base/thread.h"
#include "gguf/format.h"
#include "gguf/parser.h"
#include "os/output_file.h"
#include "store/sha256.h"
#include "store/text.h"

namespace snug::store {
namespace {

namespace fs = std::filesystem;

constexpr Bytes opening_size = gguf::max_header_size;  // comes over one connection, and shows what the server can do
constexpr Bytes part_size = 32 * MiB;
constexpr std::size_t connections = 4;
constexpr std::size_t most_parts_ahead = 2 * connections;  // of the first gap, and so the most that a kill can lose

// While a file may have gaps, this one says how many of its first bytes have none.
fs::path note_of(fs::path path) { return path += ".whole"; }

void note_whole(const fs::path& path, Bytes size) {
  replace_file(note_of(path), note_of(path) += ".new", std::to_string(size));
}

// Spares the rest of a long download when, say, its weights are of a type that snug lacks.
void check_header(const RemoteFile& file, const fs::path& path) {
  try {
    gguf::parse_header(os::InputFile(path), gguf::max_header_size, file.size);
  } catch (const Error& error) {
    fs::remove(path);
    fail_as_not_kept(file.name, error);
  }
}

// Fetches a file from `start` to its end on threads of its own, which take the parts in order.
class PartFetchers {
 public:
  struct State {
    Bytes whole;  // from the file's start
    Bytes arrived;
  };

  PartFetchers(const RemoteFile& file, os::OutputFile& output, Bytes start)
      : file_(file), output_(output), start_(start), arrived_(start) {
    for (std::size_t i = 0; i < connections; ++i) {
      threads_.push_back(start_thread("download", [this](const std::stop_token& stop) { work(stop); }));
    }
  }
  PartFetchers(const PartFetchers&) = delete;
  PartFetchers& operator=(const PartFetchers&) = delete;
  ~PartFetchers() {
    for (std::jthread& thread : threads_) thread.request_stop();
  }

  // Returns when more than `whole` bytes are whole, or after a moment. Throws what a thread did.
  State wait(Bytes whole) {
    std::unique_lock lock(mutex_);
    changed_.wait_for(lock, std::chrono::milliseconds(100), [&] { return failure_ || offset_of(first_gap_) > whole; });
    if (failure_) std::rethrow_exception(failure_);
    return {offset_of(first_gap_), arrived_};
  }

 private:
  struct Stopped : std::exception {};

  Bytes offset_of(std::size_t part) const { return std::min(start_ + part * part_size, file_.size); }

  void work(const std::stop_token& stop) {
    const auto heed_stop = [&stop] {
      if (stop.stop_requested()) throw Stopped();
    };
    try {
      const Stream stream = file_.connect(heed_stop);
      std::unique_lock lock(mutex_);
      while (changed_.wait(lock, stop, [&] { return done_.size() < first_gap_ + most_parts_ahead; })) {
        const std::size_t part = done_.size();
        Bytes offset = offset_of(part);
        if (offset == file_.size) return;
        done_.push_back(false);
        lock.unlock();
        stream(offset, offset_of(part + 1) - offset, [&](std::span<const std::byte> piece) {
          heed_stop();
          const std::scoped_lock writing(mutex_);
          output_.write(offset, piece);
          offset += piece.size();
          arrived_ += piece.size();
        });
        lock.lock();
        done_[part] = true;
        while (first_gap_ < done_.size() && done_[first_gap_]) ++first_gap_;
        changed_.notify_all();
      }
    } catch (...) {
      const std::scoped_lock lock(mutex_);
      if (!failure_) failure_ = std::current_exception();
      changed_.notify_all();
    }
  }

  const RemoteFile& file_;
  os::OutputFile& output_;
  const Bytes start_;
  std::mutex mutex_;
  std::condition_variable_any changed_;
  std::vector<bool> done_;  // for each part that was begun
  std::size_t first_gap_ = 0;
  Bytes arrived_;
  std::exception_ptr failure_;
  std::vector<std::jthread> threads_;  // last, so that they end first
};

// Hashes each part as soon as all before it are there, while the later ones arrive.
void fetch_parts(const RemoteFile& file, const fs::path& path, os::OutputFile& output, Sha256& hash,
                 const std::function<void(Bytes)>& report) {
  note_whole(path, hash.size());
  PartFetchers fetchers(file, output, hash.size());
  while (hash.size() < file.size) {
    const PartFetchers::State state = fetchers.wait(hash.size());
    report(state.arrived);
    if (state.whole == hash.size()) continue;
    note_whole(path, state.whole);
    read_in_pieces(os::InputFile(path), hash.size(), std::min(part_size, state.whole - hash.size()),
                   [&](std::span<const std::byte> piece) { hash.add(piece); });
  }
  fs::remove(note_of(path));
}

// Completes the file at `path`, and returns its SHA-256.
std::string fetch_rest(const RemoteFile& file, const fs::path& path, const Progress& progress) {
  const std::string step = "downloading " + file.name;
  const auto report = [&](Bytes done) { progress(step, done, file.size); };
  os::OutputFile output(path);
  Sha256 hash = hash_file(path, "checking " + file.name, progress);
  report(hash.size());
  const Stream stream = file.connect([&] { report(hash.size()); });
  const auto fetch_until = [&](Bytes end) {
    return stream(hash.size(), end - hash.size(), [&](std::span<const std::byte> piece) {
      const Bytes start = hash.size();
      output.write(start, piece);
      hash.add(piece);
      if (file.is_model && start < opening_size && hash.size() >= opening_size) check_header(file, path);
      report(hash.size());
    });
  };
  const Bytes opening_end = std::max(opening_size, hash.size() + 1);
  if (file.size > opening_end + part_size && fetch_until(opening_end)) {
    fetch_parts(file, path, output, hash, report);
  } else {
    fetch_until(file.size);
  }
  output.sync();
  return hash.hex();
}

}  // namespace

Bytes prepare_to_fetch(const RemoteFile& file, const fs::path& path) {
  // What cannot be verified is not resumed.
  if (file.sha256.empty() || size_on_disk(path) > file.size) fs::remove(path);
  if (fs::exists(note_of(path))) {
    const std::string note = read_small_file(note_of(path));
    Bytes whole = 0;
    std::from_chars(note.data(), note.data() + note.size(), whole);
    if (whole < size_on_disk(path)) os::OutputFile(path).resize(whole);
    fs::remove(note_of(path));
  }
  return file.size - size_on_disk(path);
}

std::string fetch_verified(const RemoteFile& file, const fs::path& path, const Progress& progress) {
  const bool resumed = size_on_disk(path) > 0;
  std::string sha256 = fetch_rest(file, path, progress);
  if (file.sha256.empty() || sha256 == file.sha256) return sha256;
  fs::remove(path);
  // The damage may lie in what was on the disk, after a power cut.
  if (resumed && fetch_rest(file, path, progress) == file.sha256) return file.sha256;
  fs::remove(path);
  fail("{} arrived damaged: its SHA-256 is not {}. It was discarded, so try again", file.name, file.sha256);
}

}  // namespace snug::store
