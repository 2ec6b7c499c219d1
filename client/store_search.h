// Finds the active store among several addresses, by asking them all at once for their roles.
//
// Trying them in turn would be too slow: a host that has gone costs a timeout, and a store that is
// paused even accepts connections. So while one has not answered, the others are asked again.
//
// The functions keep no state, so any thread may call them. AskUntil() blocks.
#pragma once

#include <functional>
#include <optional>
#include <vector>

#include "base/address.h"
#include "base/identify_listener.h"

namespace muster {

// This is short, so that the end of a network partition is noticed within kResumeGrace.
inline constexpr absl::Duration kConnectTimeout = absl::Seconds(2);

// One address of one of the stores that the user has listed.
struct StoreTarget {
  ReplicaRole::Kind role() const {
    return identity ? identity->role.kind : ReplicaRole::Kind::kNone;
  }
  bool is_active() const { return role() == ReplicaRole::Kind::kActive; }
  bool is_standby() const { return role() != ReplicaRole::Kind::kNone && !is_active(); }
  bool is(Identity::Kind kind) const { return identity && identity->kind == kind; }

  Endpoint endpoint;
  Ip ip;
  // The latest answer. It becomes kSilent after a while, and may still change after that.
  std::optional<Identity> identity = std::nullopt;
};

// Keeps the targets' identities up to date, until `is_done` returns true or the deadline passes.
// `is_done` is called after each answer, and may move the deadline.
void AskUntil(std::vector<StoreTarget>& targets, const Deadline& deadline,
              const std::function<bool()>& is_done);

}  // namespace muster
