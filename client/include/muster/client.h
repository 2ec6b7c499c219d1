// The client of a muster store. It reads and writes a job's keys, joins the job's rendezvous, and
// takes part in collectives. docs/model.md defines terms such as job, member, attempt and run.
//
//   absl::StatusOr<muster::Client> client = muster::Client::Create();  // Reads MUSTER_ADDR.
//   absl::StatusOr<muster::Membership> me = client->Join({.world_size = 16});
//   absl::StatusOr<std::string> id = client->Broadcast("id", me->rank == 0 ? MakeId() : "");
//
// A call to the store blocks, and returns at most a second after its timeout. A call that is given
// no timeout uses ClientOptions::timeout. Until then the client keeps trying to connect, so it may
// start before the store does. If the connection breaks, the client reconnects and resends what is
// unanswered, and the store applies each request only once.
//
// An error's message is ready to print: it says what went wrong, such as which ranks are missing,
// and what to do. Its code tells the caller what to do next:
//   kDeadlineExceeded     The other ranks, or the keys, did not come in time.
//   kAborted              A rank is gone or the attempt has ended. Join again or give up.
//   kUnavailable          No store answered, or the store is shutting down. A write that was
//                         already sent may have been applied, and the message then says so.
//   kDataLoss             The store has lost its state or forgotten this client. Make a new client.
//   kFailedPrecondition   The request contradicts another process or what is stored.
//   kResourceExhausted    The request exceeds a limit. See docs/limits.md.
//   kPermissionDenied     The token or a TLS certificate is missing or wrong, or the token is for
//                         another job.
//   kInvalidArgument      The call has a mistake in it.
//   kCancelled            The client was closed.
//   kOutOfRange           The run finished while this was a spare. See JoinOptions::supervises.
//
// The caller owns its Client, and any number of threads may call it at once. A Client that has been
// moved from may only be destroyed or assigned to. In a child process after fork(), an inherited
// Client fails every request, but may safely be destroyed.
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
  // Makes a client, which starts connecting in the background. It returns at once, and fails only
  // if the options, or the variables and files that they default to, are invalid.
  static absl::StatusOr<Client> Create(ClientOptions options = {});

  Client(Client&& other) noexcept;
  Client& operator=(Client&& other) noexcept;
  // Calls Close().
  ~Client();

  // Tells the store that this client is leaving, so that the other members see it as "exited"
  // rather than "lost". Other threads' calls, and all later ones, fail as kCancelled. Calling it
  // again does nothing.
  void Close();

  // Waits until the client is connected to the store, or returns an error that says why it is not.
  // Calling this is optional, since every request waits for the connection too.
  absl::Status AwaitStore(absl::Duration timeout);

  // Returns the name of the job that this client uses.
  const std::string& job() const;
  // Returns the store's address as "host:port", or a list of those with commas between them.
  std::string address() const;
  // Returns the store that answered last, which is one of those in address().
  std::string active_address() const;
  // Returns a token that gives access only to `job` and the jobs below it, for another client's
  // `token` option or a child's MUSTER_TOKEN. Fails as kPermissionDenied if this client's own token
  // does not cover `job`. Returns "none" if the store has not accepted a token from this client, so
  // call it only after connecting.
  absl::StatusOr<std::string> TokenFor(const std::string& job) const;

  // ---- Keys ----
  //
  // Keys and values are arbitrary bytes, but a key may not be empty. A client can use them without
  // joining.

  // Sets `key` to `value`, replacing any earlier value.
  absl::Status Set(std::string_view key, std::string_view value);
  // Sets several keys atomically, so that readers see all the entries or none.
  absl::Status MultiSet(const std::vector<std::pair<std::string, std::string>>& entries);
  // Sets `key` only if it does not exist, and returns whether it did so.
  absl::StatusOr<bool> SetIfAbsent(std::string_view key, std::string_view value);
  // Sets `key` to `desired` if it holds `expected`, or if `expected` is nullopt and the key does
  // not exist. A mismatch is not an error: the result says whether it wrote, and what the key
  // holds.
  absl::StatusOr<CompareSetResult> CompareSet(std::string_view key,
                                              std::optional<std::string_view> expected,
                                              std::string_view desired);
  // Adds `delta` atomically to a value that is kept as decimal text, and returns the sum. A key
  // that does not exist counts as zero.
  absl::StatusOr<int64_t> Add(std::string_view key, int64_t delta);
  // Appends `value` to the key's value, creating the key if need be, and returns the new length.
  absl::StatusOr<int64_t> Append(std::string_view key, std::string_view value);
  // Deletes the keys, and returns how many of them existed.
  absl::StatusOr<int64_t> Delete(const std::vector<std::string>& keys);

  // Waits until `key` exists, and returns its value. If it does not exist by the timeout, which may
  // be zero, the call fails as kDeadlineExceeded.
  absl::StatusOr<std::string> Get(std::string_view key, Timeout timeout = {});
  // Waits until all the keys exist, and returns their values in the order of `keys`.
  absl::StatusOr<std::vector<std::string>> MultiGet(const std::vector<std::string>& keys,
                                                    Timeout timeout = {});
  // Waits until all the keys exist, without fetching their values.
  absl::Status Wait(const std::vector<std::string>& keys, Timeout timeout = {});

  // Returns the keys that start with `prefix`, in sorted order.
  absl::StatusOr<std::vector<std::string>> List(std::string_view prefix = "");

  // ---- Membership ----

  // Joins the job's next attempt. It waits until all the members have arrived, and returns this
  // process's ranks. If this client is already a member, it thereby leaves its current attempt.
  absl::StatusOr<Membership> Join(const JoinOptions& options = {});
  // Returns the result of the last successful Join(), or nullopt before that and after Leave().
  std::optional<Membership> membership() const;
  // Gives up this member's ranks. The client stays connected, so it can use keys and join again.
  absl::Status Leave(Timeout timeout = {});
  // Tells the other members that the worker for `rank`, one of this member's ranks, has exited.
  absl::Status ReportExit(int rank, Timeout timeout = {});
  // Ends this member's attempt, fails its collectives, and returns its state. If the attempt had
  // already ended, that state holds the earlier ending instead of this one.
  absl::StatusOr<AttemptState> EndAttempt(const Ending& ending, Timeout timeout = {});
  // Returns the state of this member's attempt as soon as its version exceeds `seen_version` or it
  // has ended. At the timeout it returns the unchanged state, not an error. Pass 0 to get the state
  // at once.
  absl::StatusOr<AttemptState> WatchAttempt(uint64_t seen_version, Timeout timeout = {});
  // Shows the text of `notice` in `muster status` and to callers of WatchAttempt(), without ending
  // the attempt. An OK status clears the notice.
  absl::Status SetNotice(const absl::Status& notice, Timeout timeout = {});
  // Marks this process as about to exit. From now on, another process that asks for its rank waits
  // for it to go, instead of being refused.
  void MarkStopping();

  // ---- Collectives ----
  //
  // A collective either succeeds on every rank or fails on every rank. A name may be used again: a
  // member's nth call with a name meets the other members' nth calls. The caller must have joined,
  // or else must set CollectiveOptions::guest.

  // Waits until every rank that takes part has called it.
  absl::Status Barrier(std::string_view name, const CollectiveOptions& options = {});
  // Returns the root rank's `value` on every rank. The values of the other ranks are ignored.
  absl::StatusOr<std::string> Broadcast(std::string_view name, std::string_view value,
                                        const CollectiveOptions& options = {});
  // Sends `value` to every rank, and returns all the ranks' values in rank order.
  absl::StatusOr<std::vector<std::string>> AllGather(std::string_view name, std::string_view value,
                                                     const CollectiveOptions& options = {});
  // Like AllGather(), for a member that holds several ranks. `values` has one value for each of its
  // ranks that takes part, in rank order.
  absl::StatusOr<std::vector<std::string>> MultiAllGather(std::string_view name,
                                                          const std::vector<std::string>& values,
                                                          const CollectiveOptions& options = {});

  // ---- The job ----

  // Returns the job's status as the JSON that `muster status --job NAME --json` prints.
  absl::StatusOr<std::string> StatusJson();
  // Deletes the job's keys, ends its attempt, fails every call that waits in it, and returns how
  // many keys there were. Unless `force` is set, it refuses a job that is running.
  absl::StatusOr<int64_t> Reset(bool force = false);

  // Returns the store's port on which PyTorch's TCPStore clients share this job's keys. The store
  // opens that port if need be, and admits TCPStore clients from this host to it.
  absl::StatusOr<int> TorchPort();
  // Returns this host's IP addresses, without loopback. The one from which it reaches the store
  // comes first. The list is empty until the store has first been reached.
  std::vector<std::string> addresses() const;

 private:
  explicit Client(std::unique_ptr<Session> session);

  std::unique_ptr<Session> session_;
};

// Returns the data behind an error from a Client, such as the ranks that are missing. Its fields
// are empty for an error that has no such data.
Diagnosis Diagnose(const absl::Status& error);

}  // namespace muster
