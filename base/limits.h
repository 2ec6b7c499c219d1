// Every limit and protocol timing, with its reason. docs/limits.md states them for users.
//
// These are constants and plain values, so any thread may read them.
#pragma once

#include <cstddef>
#include <cstdint>

#include "absl/time/time.h"

namespace muster {

// The versions of store.proto's public part, and of its messages for `muster run` together with
// launcher/agent/peer.proto. Raise one when old and new programs would misunderstand each other.
inline constexpr uint32_t kProtocolVersion = 1;
inline constexpr uint32_t kLauncherProtocolVersion = 4;

inline constexpr uint16_t kDefaultPort = 29400;
// The job of a client that does not name one.
inline constexpr const char* kDefaultJob = "default";
// `muster check` holds its rendezvous in a separate job, whose name is the user's job plus this.
inline constexpr const char* kCheckSuffix = "/check";
// The key under which `muster check` stores its verdict.
inline constexpr const char* kVerdictKey = "muster/check";

// A key may be twice, and a value eight times, as large as PyTorch's TCPStore accepts, so that
// whatever worked there works here.
inline constexpr size_t kKeyBytesMax = size_t{16} << 10;
inline constexpr size_t kValueBytesMax = size_t{64} << 20;
inline constexpr size_t kKeysPerRequestMax = size_t{1} << 18;
// Large enough for a compare-and-set in which both values have the largest size.
inline constexpr size_t kRequestBytesMax = 2 * kValueBytesMax + (size_t{1} << 20);
// Protobuf cannot encode 2 GiB.
inline constexpr size_t kReplyBytesMax = size_t{1} << 30;
// A collective's result is one record on disk, and SQLite takes no more than 1 GB.
inline constexpr size_t kRecordBytesMax = size_t{900} << 20;
// The name of a job, collective or host. Names are kept short because every diagnosis repeats them.
inline constexpr size_t kNameBytesMax = 256;
// Free text, such as the cause of an attempt's end or the settings that members must agree on. It
// is kept small because every member gets a copy.
inline constexpr size_t kTextBytesMax = size_t{64} << 10;
// The stores in MUSTER_ADDR, or the members in an etcd:// URL.
inline constexpr size_t kListedStoresMax = 16;
// The IP addresses that one client may report.
inline constexpr size_t kAddressesMax = 32;
// This is well within the size that gRPC and HTTP allow for a header.
inline constexpr size_t kTokenBytesMax = 1024;
// How many of a program's numeric arguments are compared with its rank. See proto/command.h.
inline constexpr int kCommandNumbersMax = 64;
// The size of JoinOptions::work, which is meant to be a digest.
inline constexpr size_t kWorkBytesMax = 64;
inline constexpr uint32_t kWorldSizeMax = uint32_t{1} << 20;
// How many rounds of one collective may be open, which means that some rank has yet to enter them.
// This bounds the memory used by ranks that retry in a loop while another rank is stuck.
inline constexpr size_t kOpenRoundsMax = 1024;
// How many differently named collectives of one attempt may have an open round.
inline constexpr size_t kOpenSeriesMax = 100'000;
// How many finished jobs, which have no members and none of the user's keys, are kept for `muster
// status`. The newest are kept.
inline constexpr size_t kFinishedJobsMax = 100;
// How many disconnected sessions are kept so that they can resume. Beyond this, the oldest are
// forgotten early.
inline constexpr size_t kLostClientsMax = 100'000;
// What each key counts against a quota in addition to the bytes of its name and value.
inline constexpr size_t kKeyOverheadBytes = 96;
// Waits and replies up to this size are never refused by a quota, so that the keys of a full job
// can still be read and deleted.
inline constexpr size_t kSmallBytes = size_t{64} << 10;

// How many ports after its own a store uses to give jobs separate TCPStore ports. Counted from the
// default port, they end just below PyTorch's own default of 29500.
inline constexpr size_t kJobPortsDefault = 99;

// How many connections may be unauthenticated at once, from one host and in all. One host may start
// a few hundred clients at once, and a job of 100,000 ranks has 12,500 nodes.
inline constexpr size_t kUnauthenticatedPerHostMax = 1024;
inline constexpr size_t kUnauthenticatedMax = 16'384;

inline constexpr absl::Duration kDefaultTimeout = absl::Minutes(5);
inline constexpr absl::Duration kTimeoutMax = absl::Hours(24 * 365);
// A client waits this long past a deadline for the store's diagnosis, then gives its own.
inline constexpr absl::Duration kDiagnosisWait = absl::Milliseconds(750);

// How long a member whose connection closed has to reconnect before it counts as lost. This is long
// enough to reconnect, and short enough that the others hear of a killed member within 3 s.
inline constexpr absl::Duration kResumeGrace = absl::Seconds(2);
// Thousands of clients may take longer than the silence limit to return to a store that has loaded
// its state. So none counts as lost until no other has returned for this long.
inline constexpr absl::Duration kReturnGrace = absl::Seconds(5);
// How long a member has to answer a ping, and so keep its rank, when another process claims it.
inline constexpr absl::Duration kPingTimeout = absl::Seconds(2);
// How long a disconnected session and its replies are kept, in case its client resumes.
inline constexpr absl::Duration kClientMemory = absl::Minutes(10);
// A request that has waited this long is told what it waits for, and is updated at this interval.
inline constexpr absl::Duration kProgressInterval = absl::Seconds(2);

// How long node 0's launcher waits for the other nodes to describe their workers.
inline constexpr absl::Duration kSurveyTime = absl::Seconds(3);
// What one node may say of its workers, and the whole result of `muster stacks`.
inline constexpr size_t kAnswerBytesMax = size_t{4} << 20;
inline constexpr size_t kStacksBytesMax = size_t{16} << 20;

// How many attempts of a job `muster history` keeps. Each takes up to about 10 KiB.
inline constexpr size_t kHistoryAttemptsMax = 200;
// How many hosts one run may exclude. They are saved again with every change to the attempt.
inline constexpr size_t kExclusionsMax = 1024;
// For `muster logs`, a launcher keeps the end of each worker's output in memory: this much in its
// two latest attempts, and less in the earlier ones.
inline constexpr size_t kKeptOutputBytes = size_t{1} << 20;
inline constexpr size_t kKeptEarlierOutputBytes = size_t{128} << 10;
inline constexpr int kKeptOutputAttemptsMax = 32;
// How often `muster logs --follow` asks for more.
inline constexpr absl::Duration kFollowInterval = absl::Milliseconds(200);

// A member whose connection carries nothing for this long is lost.
inline constexpr absl::Duration kSilenceLimit = absl::Seconds(30);
// The lowest silence limit allowed. Below it, pings cost more, and TCP's own retransmissions no
// longer fit within the limit.
inline constexpr absl::Duration kSilenceLimitMin = absl::Seconds(5);
// The silence limit is divided by these to get the keepalive intervals and the client's keepalive
// timeout. A client pings more often than the store would, so that only one side pings on an idle
// connection. It also times out sooner, so that it is already reconnecting when a network partition
// ends.
inline constexpr int kClientPingsPerSilence = 6;
inline constexpr int kClientTimeoutsPerSilence = 2;
inline constexpr int kStorePingsPerSilence = 5;
// A store whose timer fires more than this late concludes that its process was paused. It then does
// not count members as lost for their silence during the pause.
inline constexpr absl::Duration kStall = absl::Seconds(1);

// File descriptors that a store needs for itself, in addition to one for each connection.
inline constexpr uint64_t kReservedFiles = 32;

// The limits that `muster serve` has flags for.
struct StoreLimits {
  // The quotas of one job and of all jobs, which cover keys, values and collectives under way. A
  // job's quota holds the largest reply twice.
  uint64_t job_bytes = uint64_t{2} << 30;
  uint64_t bytes = uint64_t{8} << 30;
  uint64_t jobs = 10'000;
  // The limit on open files applies too.
  uint64_t connections = kWorldSizeMax;
  // How many requests of one connection may be waiting, or have replies that are unacknowledged.
  uint64_t waits = 4096;
  // How long a new connection has to show its protocol, and then again to finish its handshake.
  absl::Duration first_bytes = absl::Seconds(30);
  // See kSilenceLimit.
  absl::Duration silence = kSilenceLimit;
  // How long a job that nobody uses keeps its keys.
  absl::Duration job_expiry = absl::InfiniteDuration();
};

}  // namespace muster
