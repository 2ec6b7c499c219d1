// Every limit and protocol timing, with its reason. docs/limits.md states them for users.
#pragma once

#include <cstddef>
#include <cstdint>

#include "absl/time/time.h"

namespace muster {

inline constexpr uint16_t kDefaultPort = 29400;
// The job of callers that name none.
inline constexpr const char* kDefaultJob = "default";
// `muster check` meets in the job of its own name and this, and leaves its verdict in that key.
inline constexpr const char* kCheckSuffix = "/check";
inline constexpr const char* kVerdictKey = "muster/check";

// Twice and eight times what PyTorch's store accepts, so that whatever worked there works here.
inline constexpr size_t kKeyBytesMax = size_t{16} << 10;
inline constexpr size_t kValueBytesMax = size_t{64} << 20;
inline constexpr size_t kKeysPerRequestMax = size_t{1} << 18;
// Room for a compare-and-set of two whole values.
inline constexpr size_t kRequestBytesMax = 2 * kValueBytesMax + (size_t{1} << 20);
// Protobuf cannot encode 2 GiB.
inline constexpr size_t kReplyBytesMax = size_t{1} << 30;
// A collective's result is one record on disk, and SQLite takes no more than 1 GB.
inline constexpr size_t kRecordBytesMax = size_t{900} << 20;
// Job, collective and host names. They appear in every diagnosis.
inline constexpr size_t kNameBytesMax = 256;
// Causes and agreed settings, which are copied to every member.
inline constexpr size_t kTextBytesMax = size_t{64} << 10;
inline constexpr size_t kAddressesMax = 32;
// Well within what gRPC and HTTP allow a header.
inline constexpr size_t kTokenBytesMax = 1024;
// The whole numbers among a program's arguments that are compared with its rank.
inline constexpr int kCommandNumbersMax = 64;
inline constexpr size_t kWorkBytesMax = 64;
inline constexpr uint32_t kWorldSizeMax = uint32_t{1} << 20;
// Rounds of one name that some rank has yet to enter. Bounds a retry loop around a stuck rank.
inline constexpr size_t kOpenRoundsMax = 1024;
// Names, in one attempt, that have such a round.
inline constexpr size_t kOpenSeriesMax = 100'000;
// Jobs with no members and no keys of the user's stay for `muster status`, newest first.
inline constexpr size_t kFinishedJobsMax = 100;
// Clients that vanished and may yet resume. Past this many, the oldest are forgotten early.
inline constexpr size_t kLostClientsMax = 100'000;
// What a key costs beyond its bytes, as counted against the limits on bytes.
inline constexpr size_t kKeyOverheadBytes = 96;
// Waits and replies smaller than this are never refused for want of room, so that a full job can
// still be read and tidied.
inline constexpr size_t kSmallBytes = size_t{64} << 10;

// Ports for PyTorch's wire. After the default port, this many stop short of PyTorch's own 29500.
inline constexpr size_t kJobPortsDefault = 99;

// Connections that have yet to show that they may be there. One host may start a few hundred
// clients at once, and a job of 100,000 ranks has 12,500 nodes.
inline constexpr size_t kUnauthenticatedPerHostMax = 1024;
inline constexpr size_t kUnauthenticatedMax = 16'384;

inline constexpr absl::Duration kDefaultTimeout = absl::Minutes(5);
inline constexpr absl::Duration kTimeoutMax = absl::Hours(24 * 365);
// A client waits this long past a deadline for the store's diagnosis, then gives its own.
inline constexpr absl::Duration kDiagnosisWait = absl::Milliseconds(750);

// Long enough to reconnect; short enough that peers hear of a killed member within 3 s.
inline constexpr absl::Duration kResumeGrace = absl::Seconds(2);
// How long the holder of a contested place has to show that it is alive.
inline constexpr absl::Duration kPingTimeout = absl::Seconds(2);
// How long replies are kept for a client that vanished, in case it resumes.
inline constexpr absl::Duration kClientMemory = absl::Minutes(10);
// Waits shorter than this stay quiet; longer ones are described afresh at this pace.
inline constexpr absl::Duration kProgressInterval = absl::Seconds(2);

// A member whose connection carries nothing for this long is lost.
inline constexpr absl::Duration kSilenceLimit = absl::Seconds(30);
// Pings cost more below this, and TCP's own retries no longer fit.
inline constexpr absl::Duration kSilenceLimitMin = absl::Seconds(5);
// A client pings more often than the store would, so an idle connection carries one ping, not two.
// It also gives up sooner, so that it is already redialling when a cut heals.
inline constexpr int kClientPingsPerSilence = 6;
inline constexpr int kClientTimeoutsPerSilence = 2;
inline constexpr int kStorePingsPerSilence = 5;
// A store that wakes this late was paused, and takes nobody's silence meanwhile for a loss.
inline constexpr absl::Duration kStall = absl::Seconds(1);

// Descriptors that a store needs for itself, beyond one per connection.
inline constexpr uint64_t kReservedFiles = 32;

// The limits that `muster serve` has flags for.
struct StoreLimits {
  // Of keys, values and collectives under way: room for the largest reply, twice.
  uint64_t job_bytes = uint64_t{2} << 30;
  uint64_t bytes = uint64_t{8} << 30;
  uint64_t jobs = 10'000;
  // The limit on open files applies too.
  uint64_t connections = kWorldSizeMax;
  // Requests of one connection that wait, or whose replies it has yet to acknowledge.
  uint64_t waits = 4096;
  // For a connection to show its protocol, and again to greet the store in it.
  absl::Duration first_bytes = absl::Seconds(30);
  absl::Duration silence = kSilenceLimit;
  // How long a job that nobody uses keeps its keys.
  absl::Duration job_expiry = absl::InfiniteDuration();
};

}  // namespace muster
