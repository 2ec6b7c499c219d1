// Builds the requests that simulated clients send both to muster and to the gRPC echo server. The
// functions are pure, so any thread may call them.
#pragma once

#include "absl/strings/str_cat.h"
#include "bench/subcommands.h"
#include "muster/v1/store.pb.h"

namespace muster::bench {

inline constexpr char kSessionMethod[] = "/muster.v1.Store/Session";

inline v1::Request JoinRequest(const World& world, int index) {
  v1::Request request;
  v1::JoinRequest& join = *request.mutable_join();
  join.mutable_world()->set_min(static_cast<uint32_t>(world.clients));
  join.set_rank_count(static_cast<uint32_t>(world.ranks_each));
  // A node lets the store choose its node rank. A single rank asks for its own, as it would with
  // RANK set.
  if (world.ranks_each > 1) {
    join.mutable_world()->set_unit(v1::World::NODES);
  } else {
    join.set_position(static_cast<uint32_t>(index));
  }
  return request;
}

inline v1::Request BarrierRequest(const char* name) {
  v1::Request request;
  request.mutable_barrier()->set_name(name);
  return request;
}

inline v1::Request AddRequest(int index) {
  v1::Request request;
  request.mutable_add()->set_key(absl::StrCat("count/", index));
  request.mutable_add()->set_delta(1);
  return request;
}

}  // namespace muster::bench
