// A client's session with a store, which survives the loss of any one connection.
//
// The session's own thread connects, exchanges hellos, reads replies and answers pings. When the
// connection breaks, it reconnects. A SessionState decides what is sent, and resent.
//
// A Client, the Python bridge, a launcher or a command owns the Session. Any thread may call it,
// and blocks in Call() until its reply comes.
#pragma once

#include <sys/types.h>

#include <unistd.h>

#include <atomic>
#include <condition_variable>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <thread>
#include <vector>

#include "absl/status/statusor.h"
#include "base/error.h"
#include "client/dialer.h"
#include "client/grpc_stream.h"
#include "client/session_state.h"
#include "client/token_login.h"
#include "muster/types.h"

namespace muster {

class Session {
 public:
  // Callbacks for one call, which run on the calling thread. Either may be empty.
  struct Hooks {
    // Takes the place of ClientOptions::on_progress.
    std::function<void(const std::string& text)> on_progress;
    // Polled every 50 ms. The call is cancelled if it returns true.
    std::function<bool()> cancelled;
  };

  // For an owner that must not block. These are called with the session's mutex held, so they may
  // only hand their arguments to another thread.
  struct Observer {
    // `connection` numbers the session's connections. `local_address` is empty if it is loopback.
    // `failover_time` is zero unless the store is on etcd.
    std::function<void(uint64_t connection, const std::vector<std::string>& addresses,
                       const std::string& local_address, absl::Duration failover_time)>
        on_connected;
    // Is called when the connection ends, and again after each failed try to make another.
    std::function<void(const absl::Status& reason)> on_disconnected;
    // Is called with each reply to Post(), including progress reports and errors.
    std::function<void(uint64_t tag, v1::Reply)> on_reply;
  };

  // Checks the options and starts connecting in the background. `owner` is the process that the
  // store is told about: this one, or the Python process for which this is the bridge.
  // `job_is_unnamed` says that the user did not choose the name in `options`: an earlier session
  // took it from its token. With `accepts_standby`, the session is good only for `status`, and may
  // be with a standby unless several stores are listed.
  static absl::StatusOr<std::unique_ptr<Session>> Create(ClientOptions options,
                                                         pid_t owner = getpid(),
                                                         bool job_is_unnamed = false,
                                                         bool accepts_standby = false);
  ~Session();

  // Sends `request` and returns its reply, or the reply's error as a status. `timeout` includes the
  // time taken to reach the store.
  absl::StatusOr<v1::Reply> Call(v1::Request request, Timeout timeout = {},
                                 const Hooks& hooks = {});
  // Starts calling `observer`, at once if the session is connected.
  void Observe(Observer observer);
  // Sends `request` without waiting. It is dropped, and never resent, if `connection` ends first.
  // `deadline` is when its timeout runs out.
  void Post(uint64_t connection, uint64_t tag, v1::Request request, absl::Time deadline);
  // These three implement the Client methods of the same names.
  absl::Status AwaitStore(absl::Duration timeout);
  void Close();
  void MarkStopping() { stopping_ = true; }

  // Returns how long Close() may wait for the store. A member waits out a failover, since it would
  // otherwise count as lost.
  absl::Duration TimeToClose() const;

  const std::string& job() const { return options_.job; }
  // Returns false for the job "default", and for a job whose name came only from the token. Several
  // unrelated programs of one user may end up in such a job.
  bool job_is_named() const { return job_is_named_; }
  // Returns the list of stores, in the form of MUSTER_ADDR.
  std::string address() const { return JoinEndpoints(stores_); }
  // Returns the store that answered last, or the first in the list if none has.
  Endpoint endpoint() const;
  // Returns whether this is a copy in a forked child, which must be neither used nor destroyed.
  bool inherited() const;
  std::vector<std::string> addresses() const;
  // Returns TokenLogin::accepted().
  std::optional<Token> token() const;
  // Implements Client::TokenFor().
  absl::StatusOr<std::string> TokenFor(const std::string& job) const;
  std::optional<Membership> membership() const;
  void set_membership(std::optional<Membership> membership);

 private:
  // A call that waits for its reply. It lives on the caller's stack, and mutex_ guards it.
  struct PendingCall {
    absl::Time deadline;
    bool is_goodbye = false;
    bool wants_progress = true;
    std::optional<v1::Problem> progress = std::nullopt;
    std::optional<absl::StatusOr<v1::Reply>> result = std::nullopt;
    std::condition_variable changed = {};
  };
  using Lock = std::unique_lock<std::mutex>;

  Session(ClientOptions options, std::vector<Endpoint> stores, TlsContext tls, TokenLogin login,
          v1::HelloRequest identity, pid_t owner, bool job_is_named);

  // These two run on callers' threads. The first sends a request that has been validated, and
  // cancels it at the store if no result comes. The second waits for the result and reports
  // progress, and releases `lock` while it does either.
  absl::StatusOr<v1::Reply> SendAndAwait(v1::Request request, absl::Duration timeout,
                                         const Hooks& hooks);
  void AwaitResult(PendingCall& pending, absl::Duration timeout, const Hooks& hooks, Lock& lock);
  // Returns the error for a call that the store has not answered. `time` is how long the call
  // waited if this is `final`, and otherwise how long it has left. The caller must hold mutex_.
  absl::Status DescribeOutage(absl::Duration time, bool final) const;
  // Returns the error that says why there is no connection. The caller must hold mutex_.
  Error DescribeDialError() const;

  // The functions from here to HandleReply() run on the session's thread. This is its main loop,
  // which reconnects with backoff until the session has finished.
  void Run();
  // Exchanges hellos, and then handles replies until the connection ends. Returns whether the store
  // answered the hello, and has `dialer` find out why if it did not.
  bool RunConnection(Connection connection, Dialer& dialer);
  // Handles replies, and exchanges heartbeats if `hello` asks for them. Returns nullopt when the
  // stream ends, and an error if the store goes silent first.
  std::optional<DialError> ReadReplies(Stream& stream, const v1::HelloReply& hello, Dialer& dialer);
  // Logs in and sends the hello. Returns the store's reply, nullopt if the peer does not answer as
  // a store, or an error if either side refuses the other.
  absl::StatusOr<std::optional<v1::HelloReply>> ExchangeHello(Stream& stream,
                                                              const Connection& connection);
  void OnDialError(DialError dial_error);
  v1::Request MakeHello(const SocketAddress& local_end);
  // Marks the session as connected and sends every unanswered request. Fails the session instead if
  // the store has forgotten it.
  void Resume(const v1::HelloReply& hello, const Endpoint& endpoint);
  void HandleReply(v1::Reply reply);

  // Fails the call whose message a proxy keeps refusing, if there is one. The caller must hold
  // mutex_.
  void FailRefusedCall();
  // Fails all present and future calls with the first error given, and stops the session's thread.
  // The caller must hold mutex_.
  void FailPermanently(const absl::Status& error);

  const ClientOptions options_;
  const std::vector<Endpoint> stores_;
  const bool accepts_standby_;
  const TlsContext tls_;
  // The process that created the session, by which inherited() detects a fork.
  const pid_t pid_;
  const pid_t owner_;
  const bool job_is_named_;
  std::atomic<bool> stopping_ = false;
  // Set once the session's thread should stop reconnecting and exit.
  std::atomic<bool> finished_ = false;
  std::once_flag closed_;
  // Only the session's thread uses this.
  absl::Duration silence_limit_ = kSilenceLimit;

  mutable std::mutex mutex_;
  std::condition_variable wake_thread_;
  std::condition_variable connected_or_failed_;
  // mutex_ guards everything from here to membership_.
  TokenLogin login_;
  // Null while there is no connection.
  Stream* stream_ = nullptr;
  SessionState state_;
  std::vector<std::string> addresses_;
  std::string local_address_;
  Endpoint endpoint_;
  absl::Duration failover_time_;
  absl::Time disconnected_at_;
  // Set once Call() has brought a membership.
  bool has_joined_ = false;
  std::optional<DialError> dial_error_;
  // OK until FailPermanently() is called.
  absl::Status fatal_error_;
  // These two are by request id. The second holds the tags of posted requests.
  std::map<uint64_t, PendingCall*> pending_;
  std::map<uint64_t, uint64_t> posted_;
  Observer observer_;
  std::optional<Membership> membership_;

  std::thread thread_;
};

}  // namespace muster
