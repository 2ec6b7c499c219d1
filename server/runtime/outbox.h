// Delivers the core's effects to the connections of one protocol. If one command has effects for
// thousands of links, as the last arrival at a barrier has, they are delivered in slices, so that
// other requests are served in between. The effects for one link always keep their order.
//
// The Engine owns one for each protocol. Only the event loop's callbacks may call it.
#pragma once

#include <deque>
#include <functional>
#include <variant>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "server/core/common/commands.h"

namespace muster::runtime {

// Receives the core's effects for one gRPC call or one TCPStore connection.
class Link {
 public:
  virtual ~Link() = default;
  // A gRPC link gets Send, and a TCPStore link gets TorchOutput.
  virtual void Perform(const core::Send& /*send*/) {}
  virtual void Perform(core::TorchOutput& /*output*/) {}
  virtual void Perform(const core::HangUp& hang_up) = 0;
  // Called after a rollback. The core has then forgotten this link and its unanswered requests.
  virtual void Abort(const absl::Status& /*reason*/) { Perform(core::HangUp{0}); }
};

class Outbox {
 public:
  using Effect = std::variant<core::Send, core::TorchOutput, core::HangUp>;

  // How many links one slice serves, which takes about a millisecond over gRPC.
  static constexpr size_t kLinksPerSlice = 32;

  // `request_slice` must arrange for one later call of DeliverSlice(). While it is null, every
  // effect is delivered at once.
  void set_request_slice(std::function<void()> request_slice) {
    request_slice_ = std::move(request_slice);
  }

  void Add(core::LinkId id, Link& link) { links_[id].link = &link; }
  // Drops the link and the effects that wait for it. Returns false if it was not here.
  bool Remove(core::LinkId id) { return links_.erase(id) > 0; }

  // Delivers one effect of a command, now or in a later slice. It does nothing unless link `id` is
  // here. Call EndCommand() after the command's last effect.
  void Deliver(core::LinkId id, Effect effect);
  void EndCommand();
  // Delivers one slice. The commands whose effects wait take turns.
  void DeliverSlice();
  void DeliverAll();
  // Delivers what waits, and then aborts and drops every link.
  void AbortAll(const absl::Status& reason);

 private:
  struct Entry {
    Link* link = nullptr;
    std::vector<Effect> waiting;
  };

  // Performing an effect may remove any link.
  void DeliverWaiting(core::LinkId id);

  std::function<void()> request_slice_;
  absl::flat_hash_map<core::LinkId, Entry> links_;
  // How many effects the current command has had, and the links of those that were put off.
  size_t effects_of_command_ = 0;
  std::vector<core::LinkId> put_off_;
  // For each earlier command, the links that have yet to be served.
  std::deque<std::deque<core::LinkId>> backlog_;
};

}  // namespace muster::runtime
