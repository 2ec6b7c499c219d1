// A client's conversation with a store, which outlasts any one connection.
//
// A thread of its own dials, says hello, reads replies and answers pings, and after a break dials
// again and resends what is unanswered. Callers block in Call(). Thread-safe.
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
#include "client/login.h"
#include "client/stream.h"
#include "muster/types.h"

namespace muster {

class Session {
 public:
  // For one call, on its thread. Either may be empty.
  struct Hooks {
    // Takes the place of ClientOptions::on_progress.
    std::function<void(const std::string& text)> on_progress;
    // Asked every 50 ms whether to give the call up.
    std::function<bool()> cancelled;
  };

  // The session speaks for process `owner`: this one, or the one that it is a bridge for.
  // `job_is_unnamed` says that the job's name is one that an earlier session took from its token.
  static absl::StatusOr<std::unique_ptr<Session>> Create(ClientOptions options,
                                                         pid_t owner = getpid(),
                                                         bool job_is_unnamed = false);
  ~Session();

  // Returns the reply, or its error as a status. `timeout` covers reaching the store too.
  absl::StatusOr<v1::Reply> Call(v1::Request request, Timeout timeout = {},
                                 const Hooks& hooks = {});
  absl::Status AwaitStore(absl::Duration timeout);
  void Close();
  void MarkStopping() { stopping_ = true; }

  const std::string& job() const { return options_.job; }
  // False for the job "default", and for one whose name came only from the token. Several jobs of
  // one user may land in such a job.
  bool job_is_named() const { return job_is_named_; }
  const Endpoint& endpoint() const { return endpoint_; }
  // Whether this is a copy in a forked child, which must be neither used nor destroyed.
  bool inherited() const;
  std::vector<std::string> addresses() const;
  // As Login::accepted().
  std::optional<Token> token() const;
  std::optional<Membership> membership() const;
  void set_membership(std::optional<Membership> membership);

 private:
  // Lives on its caller's stack.
  struct Pending {
    v1::Request request;
    absl::Time deadline;
    bool sent = false;
    std::optional<v1::Problem> progress = std::nullopt;
    std::optional<absl::StatusOr<v1::Reply>> result = std::nullopt;
    std::condition_variable changed = {};
  };
  using Lock = std::unique_lock<std::mutex>;

  Session(ClientOptions options, Endpoint endpoint, TlsContext tls, Login login,
          v1::HelloRequest attempt, pid_t owner, bool job_is_named);

  // On callers' threads.
  absl::StatusOr<v1::Reply> Exchange(v1::Request request, absl::Duration timeout,
                                     const Hooks& hooks);
  void Await(Pending& pending, absl::Duration timeout, const Hooks& hooks, Lock& lock);
  // `time` is how long the call waited if this is `final`, and otherwise how long it has left.
  absl::Status DescribeOutage(absl::Duration time, bool final) const;
  Error DescribeObstacle() const;

  // On the session's thread.
  void Run();
  // Returns whether the store said hello.
  bool Converse(Line line);
  // Logs in and says hello. Returns nullopt if the other side does not answer.
  absl::StatusOr<std::optional<v1::HelloReply>> Greet(Stream& stream, const Ip& local);
  void OnObstacle(Obstacle obstacle);
  v1::Request MakeHello(const Ip& local);
  void Resume(const v1::HelloReply& hello);
  void Deliver(v1::Reply reply);

  // These need mutex_.
  void Send(Pending& pending);
  void FailForGood(const absl::Status& error);

  const ClientOptions options_;
  const Endpoint endpoint_;
  const TlsContext tls_;
  const std::string client_id_;
  const pid_t pid_;
  const pid_t owner_;
  const bool job_is_named_;
  // The fields of the hello that say which attempt's keys this client sees.
  const v1::HelloRequest attempt_;
  std::atomic<bool> stopping_ = false;
  std::atomic<bool> over_ = false;
  std::once_flag closed_;
  // The session's thread alone uses these.
  uint64_t generation_ = 0;
  absl::Duration silence_limit_ = kSilenceLimit;

  mutable std::mutex mutex_;
  std::condition_variable wake_thread_;
  std::condition_variable contact_changed_;
  // Guarded by mutex_, from here on.
  Login login_;
  Stream* stream_ = nullptr;
  bool greeted_ = false;
  std::string store_id_;
  uint64_t recorded_generation_ = 0;
  std::vector<std::string> addresses_;
  std::optional<Obstacle> obstacle_;
  absl::Status fatal_;
  uint64_t last_id_ = 0;
  std::map<uint64_t, Pending*> pending_;
  std::vector<uint64_t> to_acknowledge_;
  std::optional<Membership> membership_;

  std::thread thread_;
};

}  // namespace muster
