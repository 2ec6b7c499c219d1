// A file on a shared file system through which nodes find a store, and agree on who hosts it.
//
// The host holds a lock on the file. On some file systems a lock holds only within one host, so two
// more rules keep a second store from starting. First, the host touches the file every second, and
// no node takes over a file that names a store until it has gone untouched for a while. Second, a
// node takes over only while it holds a claim, which is a file beside this one that only one node
// can create.
//
// A host that was paused, or whose lock has lapsed, may find that another node has taken over. The
// store's identity in the file serves as an epoch, since no two stores have the same. The host
// reads it again after each touch, and its store may act for the job only for a short time after
// that.
//
// The StoreLocator owns the object, and calls it from one thread.
#pragma once

#include <atomic>
#include <cstdint>
#include <functional>
#include <map>
#include <optional>
#include <string>
#include <thread>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "base/fd.h"

namespace muster::discovery {

class RendezvousFile {
 public:
  struct Entry {
    std::string identity;
    uint16_t port = 0;
    std::vector<std::string> addresses;
    // The token that the store gives to members, unless the user has given one. Only the user can
    // read the file.
    std::string member_token = {};
  };

  explicit RendezvousFile(std::string path) : path_(std::move(path)) {}
  // Empties the file if it still holds what this process wrote.
  ~RendezvousFile();

  // Returns the store that the file names, or nullopt if it names none. Fails if muster did not
  // write the file. Each call reopens the file, since NFS shows another host's write only then.
  absl::StatusOr<std::optional<Entry>> Read();
  // Returns whether the file names a store and has not changed for a while, as of the last Read().
  bool LooksAbandoned() const { return names_store_ && observed_.IsStale(); }
  // Call after Read(). Returns whether this process is to host the store. After false or
  // kUnavailable, the caller should start again from Read() a little later.
  absl::StatusOr<bool> Lock();
  // Publishes this process's store in the file. Call it after Lock() has returned true. `confirm`
  // is called now, and then on another thread, with times before which no other node can take over.
  absl::Status Write(const Entry& entry, std::function<void(absl::Time until)> confirm);
  // Returns whether the file has stopped naming the store that Write() published.
  bool is_taken_over() const { return taken_over_; }

 private:
  struct Snapshot {
    std::string text;
    // This comes from the file system's clock, so it is compared only with other such times.
    absl::Time modified;
    bool operator==(const Snapshot&) const = default;
  };

  // A file's latest snapshot, and the time at which this process first saw the file in that state.
  struct Observation {
    void Update(Snapshot latest);
    bool IsStale() const;

    Snapshot snapshot;
    absl::Time since = absl::InfiniteFuture();
  };

  static Snapshot TakeSnapshot(int fd);
  static std::optional<Snapshot> TakeSnapshot(const std::string& path);

  absl::Status FileError(absl::string_view doing) const;
  absl::Status StoreMayBeRunning() const;
  std::string ClaimPath(int number) const;
  // Returns whether this process now holds the claim.
  absl::StatusOr<bool> Claim();
  void DropClaim();

  const std::string path_;
  Fd file_;
  Observation observed_;
  bool names_store_ = false;
  // The file as it was when this process last got the lock and gave it back.
  std::optional<Snapshot> last_locked_;
  bool locks_are_local_ = false;
  // Other nodes' claims, by number.
  std::map<int, Observation> claims_;
  Fd claim_;
  int claim_number_ = 0;
  std::string written_;
  std::atomic<bool> taken_over_ = false;
  // Touches the claim while there is one, and the file once it is written.
  std::jthread touch_thread_;
};

}  // namespace muster::discovery
