// The arithmetic that keeps two attempts of a job from running at once. The store and the launchers
// share it. The functions are pure.
//
// A node runs workers only until S + L on its own clock. L is the length of a lease. S is when the
// node sent a renewal that the store granted, or else a time by which every unfinished node is
// known to have been taking part in the attempt. Let H be when the store last heard from the node,
// or when the nodes gave each other their last word if that is later. Then S is never after H, and
// the store starts no attempt without the node until, on the store's clock,
//
//   now >= H + L * kClockMargin + kKillMargin
//
// No clocks are compared, but their rates may differ. If each is within 0.5% of the true rate, the
// lease ends at most L * 1.01 after H as the store measures it, which leaves kKillMargin and more
// for the workers to die.
#pragma once

#include "absl/time/time.h"
#include "muster/v1/store.pb.h"

namespace muster {

inline constexpr double kClockMargin = 1.02;
inline constexpr absl::Duration kKillMargin = absl::Seconds(1);
// A launcher asks for this many renewals in the time of one lease.
inline constexpr int kRenewalsPerLease = 10;

// These bound, on any other node's clock, a time that one node has measured.
inline absl::Duration AtMost(absl::Duration measured) { return measured * kClockMargin; }
inline absl::Duration AtLeast(absl::Duration measured) { return measured / kClockMargin; }

// Returns when the workers of a node that was last heard at `heard` are certain to be gone.
inline absl::Time LeaseOutlivedAt(absl::Time heard, absl::Duration lease) {
  return heard + AtMost(lease) + kKillMargin;
}

// Returns how long a client waits for a standby to take over, if the active store's lease in etcd
// has that length. An election in etcd renews every lease, so a failover may take two.
inline absl::Duration FailoverTime(absl::Duration store_lease) {
  return 2 * store_lease + absl::Seconds(5);
}

// Returns what `proposal` comes to while that many spares wait.
inline v1::Proposal ResolveProposal(v1::Proposal proposal, uint32_t spares) {
  if (proposal.has_spares_to_resize() && spares >= proposal.spares_to_resize()) {
    proposal.mutable_ending()->set_outcome(v1::Ending::RESIZED);
    proposal.mutable_ending()->set_last(false);
  }
  proposal.clear_spares_to_resize();
  return proposal;
}

}  // namespace muster
