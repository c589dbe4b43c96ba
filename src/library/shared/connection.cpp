#include "library/shared/connection.h"

#include <utility>

#include "base/error.h"
#include "os/guest.h"

namespace snug::library {
namespace {

constexpr std::chrono::seconds patience_for_exit(10);

// The process ends its worker first, so that all memory is back when it has gone.
void ask_to_exit(os::Channel& channel) {
  channel.send(encode(Request{.kind = Verb::close}));
  const auto deadline = std::chrono::steady_clock::now() + patience_for_exit;
  while (!channel.ended() && std::chrono::steady_clock::now() < deadline) channel.receive(std::chrono::seconds(1));
}

}  // namespace

std::shared_ptr<Connection> Connection::start(const std::filesystem::path& program, const Request& opening) {
  // An inherited one has no thread to join, and its mutex may be locked for ever.
  const auto destroy = [](Connection* connection) {
    if (!connection->is_inherited()) delete connection;
  };
  std::shared_ptr<Connection> connection(new Connection, destroy);
  connection->owner_ = os::own_process_id();
  connection->outbox_.push_back(encode(opening));
  // The caller may change its environment as soon as this returns.
  std::promise<void> started;
  const std::future<void> has_started = started.get_future();
  connection->thread_ = std::thread(&Connection::run, connection.get(), program, std::move(started));
  has_started.wait();
  return connection;
}

bool Connection::is_inherited() const { return owner_ != os::own_process_id(); }
bool Connection::has_ended() const { return ended_ || is_inherited(); }

CallId Connection::send(Request request) {
  const std::scoped_lock lock(mutex_);
  request.call = ++last_call_;
  outbox_.push_back(encode(request));
  inboxes_[request.call];
  bell_.ring();
  return request.call;
}

std::optional<Reply> Connection::receive(CallId call, std::chrono::milliseconds timeout) {
  if (is_inherited()) fail(Failure::usage, "this call was started before fork(), so it is the parent's");
  std::unique_lock lock(mutex_);
  Inbox& inbox = inboxes_.at(call);
  const auto has_news = [&] { return !inbox.replies.empty() || inbox.cancelled || closing_ || error_; };
  if (timeout.count() < 0) {
    changed_.wait(lock, has_news);
  } else if (!changed_.wait_for(lock, timeout, has_news)) {
    return std::nullopt;
  }
  if (inbox.cancelled) return failure(SNUG_CANCELLED, "the call was cancelled");
  if (inbox.replies.empty()) {
    if (error_) std::rethrow_exception(error_);
    return failure(SNUG_CANCELLED, "the model was closed");
  }
  Reply reply = std::move(inbox.replies.front());
  inbox.replies.pop_front();
  return reply;
}

void Connection::cancel(CallId call) {
  if (is_inherited()) return;
  const std::scoped_lock lock(mutex_);
  Inbox& inbox = inboxes_.at(call);
  inbox.cancelled = true;
  changed_.notify_all();
  if (std::exchange(inbox.is_whole, true)) return;
  outbox_.push_back(encode(Request{.call = call, .kind = Verb::cancel}));
  bell_.ring();
}

void Connection::forget(CallId call) {
  if (is_inherited()) return;
  const std::scoped_lock lock(mutex_);
  inboxes_.erase(call);
}

void Connection::close() {
  if (is_inherited() || !thread_.joinable()) return;
  {
    const std::scoped_lock lock(mutex_);
    closing_ = true;
    changed_.notify_all();
  }
  bell_.ring();
  thread_.join();
}

void Connection::run(const std::filesystem::path& program, std::promise<void> started) {
  os::block_all_signals();
  try {
    os::ChildProcess process(program, host_argument);
    started.set_value();
    carry_messages(process);
    ended_ = true;
  } catch (const std::exception&) {
    ended_ = true;
    const std::scoped_lock lock(mutex_);
    error_ = std::current_exception();
    changed_.notify_all();
  }
}

void Connection::carry_messages(os::ChildProcess& process) {
  os::Channel& channel = process.channel();
  while (!channel.ended()) {
    std::unique_lock lock(mutex_);
    const std::deque<std::string> outgoing = std::exchange(outbox_, {});
    const bool closing = closing_;
    lock.unlock();
    for (const std::string& message : outgoing) channel.send(message);
    if (closing) return ask_to_exit(channel);
    if (const auto message = channel.receive(os::Channel::forever, &bell_)) deliver(decode_reply(*message));
  }
  const os::Ending ending = process.end();
  fail(ending.for_memory ? Failure::memory : Failure::failed,
       "the snug process that hosts the model {}, with at most {} in use; the next call starts another",
       ending.description, format_bytes(ending.peak_resident));
}

void Connection::deliver(Reply reply) {
  const std::scoped_lock lock(mutex_);
  const auto found = inboxes_.find(reply.call);
  if (found == inboxes_.end() || found->second.is_whole) return;
  found->second.is_whole = reply.kind <= SNUG_DONE;
  found->second.replies.push_back(std::move(reply));
  changed_.notify_all();
}

}  // namespace snug::library
