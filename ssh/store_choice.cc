#include "ssh/store_choice.h"

#include <algorithm>

namespace muster::ssh {
namespace {

// Each candidate can cost a probe's timeout.
constexpr size_t kCandidatesMax = 3;

}  // namespace

size_t StoreChoice::Candidate::CountGroup(const std::set<size_t>& hosts) const {
  if (!hosts.contains(host)) return 0;
  return 1 + static_cast<size_t>(std::count_if(results.begin(), results.end(), [&](const auto& r) {
           return hosts.contains(r.first) && !r.second.address().empty();
         }));
}

std::optional<size_t> StoreChoice::NextCandidate(const std::set<size_t>& hosts) {
  std::erase_if(candidates_, [&](const Candidate& c) { return !hosts.contains(c.host); });
  const auto next =
      candidates_.empty() ? hosts.begin() : hosts.upper_bound(candidates_.back().host);
  if (next == hosts.end() || candidates_.size() == kCandidatesMax ||
      (!candidates_.empty() && Best(hosts).CountGroup(hosts) == hosts.size())) {
    return std::nullopt;
  }
  candidates_.push_back({*next, {}});
  return *next;
}

void StoreChoice::AddResult(size_t host, const ProbeResult& result) {
  candidates_.back().results[host] = result;
}

bool StoreChoice::AwaitsResults(const std::set<size_t>& hosts) const {
  return !candidates_.empty() && std::any_of(hosts.begin(), hosts.end(), [this](size_t host) {
    return host != candidates_.back().host && !candidates_.back().results.contains(host);
  });
}

const StoreChoice::Candidate& StoreChoice::Best(const std::set<size_t>& hosts) const {
  return *std::max_element(candidates_.begin(), candidates_.end(),
                           [&](const Candidate& a, const Candidate& b) {
                             return a.CountGroup(hosts) < b.CountGroup(hosts);
                           });
}

}  // namespace muster::ssh
