// The snug process that hosts one model, and the calls that are under way there.
#pragma once

#include <atomic>
#include <chrono>
#include <condition_variable>
#include <deque>
#include <exception>
#include <filesystem>
#include <future>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <thread>

#include "library/messages.h"
#include "os/process.h"

namespace snug::library {

// Thread-safe. In a child of fork() it is ended, and leaves its parent's process alone.
class Connection {
 public:
  static std::shared_ptr<Connection> start(const std::filesystem::path& program, const Request& opening);
  Connection(const Connection&) = delete;
  Connection& operator=(const Connection&) = delete;

  bool has_ended() const;

  CallId send(Request request);

  // Nothing when the time is up; a negative one never is. Throws what has ended the connection.
  std::optional<Reply> receive(CallId call, std::chrono::milliseconds timeout);

  void cancel(CallId call);
  void forget(CallId call);

  // Returns once the process and its worker are gone. For one thread.
  void close();

 private:
  struct Inbox {
    std::deque<Reply> replies;
    bool is_whole = false;
    bool cancelled = false;
  };

  Connection() = default;
  ~Connection() { close(); }

  bool is_inherited() const;
  void run(const std::filesystem::path& program, std::promise<void> started);
  void carry_messages(os::ChildProcess& process);
  void deliver(Reply reply);

  int owner_ = 0;
  os::Bell bell_;
  std::atomic<bool> ended_ = false;
  std::mutex mutex_;
  std::condition_variable changed_;
  std::deque<std::string> outbox_;
  std::map<CallId, Inbox> inboxes_;
  CallId last_call_ = 0;
  std::exception_ptr error_;
  bool closing_ = false;
  std::thread thread_;  // starts the process too, which dies with the thread that did
};

}  // namespace snug::library
