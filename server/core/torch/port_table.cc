#include "server/core/torch/port_table.h"

#include <algorithm>

#include "server/core/common/state.pb.h"

namespace muster::core {

void PortTable::Assign(const std::string& job, uint16_t number,
                       const std::set<std::string>& origins) {
  Port& port = by_job_[job];
  const size_t known = port.origins.size();
  port.origins.insert(origins.begin(), origins.end());
  if (port.number == number && port.origins.size() == known) return;
  if (port.number != number) {
    const auto other = std::ranges::find_if(
        by_job_, [number](const auto& entry) { return entry.second.number == number; });
    if (other != by_job_.end()) Release(std::string(other->first));
    port.number = number;
  }
  changes_.Note({RecordKind::kPort, job, ""}, [this, &port] {
    state::Port saved;
    saved.set_number(port.number);
    saved.mutable_origins()->Assign(port.origins.begin(), port.origins.end());
    saved.set_token_id(token_id_);
    return saved.SerializeAsString();
  });
}

void PortTable::Release(const std::string& job) {
  if (by_job_.erase(job) > 0) changes_.Note({RecordKind::kPort, job, ""}, nullptr);
}

bool PortTable::Admits(const std::string& job, const std::string& origin) const {
  const auto port = by_job_.find(job);
  return port != by_job_.end() && port->second.origins.contains(origin);
}

}  // namespace muster::core
