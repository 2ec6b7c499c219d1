#include "launcher/agent/death_checker.h"

namespace muster::launcher {
namespace {

constexpr absl::Duration kProbeTimeout = absl::Seconds(2);
constexpr absl::Duration kProbePause = absl::Milliseconds(250);

}  // namespace

void DeathChecker::On(const Event& event) {
  if (const auto* closed = std::get_if<PeerClosed>(&event)) EndCall(closed->link, closed->refused);
  if (const auto* opened = std::get_if<PeerConnected>(&event)) EndCall(opened->link, false);
}

void DeathChecker::EndCall(uint64_t link, bool refused) {
  for (auto& [node_rank, probe] : probes_) {
    if (probe.link != link) continue;
    context_.Do(ClosePeer{link});
    probe = {0, context_.now + kProbePause, refused};
  }
}

std::vector<Suspect> DeathChecker::Check(const std::vector<Suspect>& suspects) {
  std::vector<Suspect> found;
  std::map<uint32_t, Probe> earlier = std::exchange(probes_, {});
  for (const Suspect& suspect : suspects) {
    if (dead_.Contains(suspect.node_rank) || probes_.contains(suspect.node_rank)) continue;
    const auto entry = earlier.extract(suspect.node_rank);
    Probe probe = entry ? entry.mapped() : Probe{0, context_.now};
    if (probe.refused) {
      dead_.Add(RankSet::Of(suspect.node_rank));
      found.push_back(suspect);
      continue;
    }
    if (context_.Due(probe.next)) {
      if (probe.link != 0) context_.Do(ClosePeer{probe.link});
      probe = {context_.NewId(), context_.now + kProbeTimeout};
      context_.Do(DialPeer{probe.link, suspect.address, suspect.port});
      context_.Due(probe.next);
    }
    probes_[suspect.node_rank] = probe;
  }
  for (const auto& [node_rank, probe] : earlier) {
    if (probe.link != 0) context_.Do(ClosePeer{probe.link});
  }
  return found;
}

}  // namespace muster::launcher
