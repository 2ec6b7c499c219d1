#include "launcher/agent/peers.h"

namespace muster::launcher {

std::vector<Suspect> SuspectsOfStore(const AttemptFacts& facts, const WorkerGroup& workers,
                                     const std::string& own_network) {
  std::vector<Suspect> suspects;
  if (workers.started() && !facts.proposal) return suspects;
  for (const v1::RunState::Node& node : facts.state.disconnected()) {
    const v1::NodeContact& contact = node.contact();
    std::string address = contact.network() == own_network ? kLoopbackAddress : contact.address();
    if (!contact.bound_address().empty()) address = contact.bound_address();
    if (address.empty() || contact.port() == 0) continue;
    suspects.push_back(
        {node.node_rank(), node.host(), address, static_cast<uint16_t>(contact.port())});
  }
  return suspects;
}

}  // namespace muster::launcher
