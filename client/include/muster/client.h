// The client of a muster store: keys, rendezvous and collectives.
//
//   absl::StatusOr<muster::Client> client = muster::Client::Create();  // MUSTER_ADDR
//   absl::StatusOr<muster::Membership> me = client->Join({.world_size = 16});
//   absl::StatusOr<std::string> id = client->Broadcast("id", me->rank == 0 ? MakeId() : "");
//
// Every call has a deadline and returns at most a second after it. Until then the client reaches
// for the store, in any start order, and reconnects; a request that is resent applies once. Keys
// and values are bytes.
//
// An error's message is ready to print: it says who is missing and what to do. Its code tells the
// caller's next move:
//   kDeadlineExceeded     others did not come in time
//   kAborted              a rank is gone or the attempt is over: join again or give up
//   kUnavailable          no store answered, or it is shutting down
//   kDataLoss             the store restarted and lost its state: make a new client
//   kFailedPrecondition   the request contradicts another process or what is stored
//   kResourceExhausted    over a limit
//   kPermissionDenied     the token is missing or wrong, or is for another job
//   kInvalidArgument      a mistake in the call
//   kCancelled            the client was closed
//
// Thread-safe. A client that is inherited through fork() fails every call and may be destroyed.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "muster/types.h"

namespace muster {

class Session;

class Client {
 public:
  // Returns at once, and fails only for bad options. The first call waits for the store.
  static absl::StatusOr<Client> Create(ClientOptions options = {});

  Client(Client&& other) noexcept;
  Client& operator=(Client&& other) noexcept;
  // Calls Close().
  ~Client();

  // Says goodbye, so that peers see "exited" rather than "lost", and cancels other threads' calls.
  void Close();

  // Waits until the client is in contact with the store, or else says what stands in the way.
  absl::Status AwaitStore(absl::Duration timeout);

  const std::string& job() const;
  // "host:port".
  std::string address() const;
  // For the `token` of another client, or a child's MUSTER_TOKEN: one that opens `job` at this
  // store and nothing else, or "none" if this client got in without a token. Call it once in
  // contact.
  absl::StatusOr<std::string> TokenFor(const std::string& job) const;

  // Keys
  // -------------------------------------------------------------------------------------------

  absl::Status Set(std::string_view key, std::string_view value);
  // Readers see all the entries or none.
  absl::Status MultiSet(const std::vector<std::pair<std::string, std::string>>& entries);
  // Returns whether it wrote.
  absl::StatusOr<bool> SetIfAbsent(std::string_view key, std::string_view value);
  // Writes if the key holds `expected`, or if `expected` is unset and the key does not exist.
  absl::StatusOr<CompareSetResult> CompareSet(std::string_view key,
                                              std::optional<std::string_view> expected,
                                              std::string_view desired);
  // Adds to a decimal value, from zero if the key does not exist, and returns the sum.
  absl::StatusOr<int64_t> Add(std::string_view key, int64_t delta);
  // Returns the value's new length.
  absl::StatusOr<int64_t> Append(std::string_view key, std::string_view value);
  // Returns how many of the keys existed.
  absl::StatusOr<int64_t> Delete(const std::vector<std::string>& keys);

  // These wait until the keys exist.
  absl::StatusOr<std::string> Get(std::string_view key, Timeout timeout = {});
  absl::StatusOr<std::vector<std::string>> MultiGet(const std::vector<std::string>& keys,
                                                    Timeout timeout = {});
  absl::Status Wait(const std::vector<std::string>& keys, Timeout timeout = {});

  // Sorted.
  absl::StatusOr<std::vector<std::string>> List(std::string_view prefix = "");

  // Membership
  // -------------------------------------------------------------------------------------

  // Waits until the job's next roster is complete. A member thereby leaves its current attempt.
  absl::StatusOr<Membership> Join(const JoinOptions& options = {});
  // What the last Join() returned, until Leave().
  std::optional<Membership> membership() const;
  absl::Status Leave(Timeout timeout = {});
  // Tells peers that the worker behind one of this member's ranks has finished.
  absl::Status ReportExit(int rank, Timeout timeout = {});
  // Ends this member's attempt and fails its collectives. The result holds the first cause given.
  absl::StatusOr<AttemptState> EndAttempt(const Ending& ending, Timeout timeout = {});
  // Returns once the attempt's version exceeds `seen_version` or it has ended, or at the timeout.
  absl::StatusOr<AttemptState> WatchAttempt(uint64_t seen_version, Timeout timeout = {});
  // Shows an error's text to the attempt's watchers and in `muster status`. OK clears it.
  absl::Status SetNotice(const absl::Status& notice, Timeout timeout = {});
  // From now on, a process that claims this one's place waits for it instead of being refused.
  void MarkStopping();

  // Collectives
  // ------------------------------------------------------------------------------------ Each
  // releases every rank or fails on every rank. A rank's nth call of a name meets the others'.

  absl::Status Barrier(std::string_view name, const CollectiveOptions& options = {});
  // Returns the root's value. Those of other ranks are ignored.
  absl::StatusOr<std::string> Broadcast(std::string_view name, std::string_view value,
                                        const CollectiveOptions& options = {});
  // Returns every rank's value, in rank order.
  absl::StatusOr<std::vector<std::string>> AllGather(std::string_view name, std::string_view value,
                                                     const CollectiveOptions& options = {});
  // For a member that holds several ranks: one value for each of them that takes part.
  absl::StatusOr<std::vector<std::string>> MultiAllGather(std::string_view name,
                                                          const std::vector<std::string>& values,
                                                          const CollectiveOptions& options = {});

  // The job
  // ----------------------------------------------------------------------------------------

  // What `muster status --job NAME --json` prints.
  absl::StatusOr<std::string> StatusJson();
  // Deletes the job's keys, fails its waiters and returns how many keys there were. Without
  // `force`, a job that is running is refused.
  absl::StatusOr<int64_t> Reset(bool force = false);

  // The store's port on which PyTorch's clients share this job's keys. It is opened if need be,
  // and PyTorch's clients on this host are admitted to it.
  absl::StatusOr<int> TorchPort();
  // This process's IP addresses, led by the one that reaches the store unless that is loopback.
  // Empty until the store has first been reached.
  std::vector<std::string> addresses() const;

 private:
  explicit Client(std::unique_ptr<Session> session);

  std::unique_ptr<Session> session_;
};

// The data behind an error from a Client. Empty for errors that have none.
Diagnosis Diagnose(const absl::Status& error);

}  // namespace muster
