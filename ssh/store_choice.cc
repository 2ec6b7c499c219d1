#include "ssh/store_choice.h"

#include <algorithm>

namespace muster::ssh {
namespace {

// Each candidate can cost a probe's timeout. The first few are taken in the order of the list, and
// the rest from the hosts that have reached no candidate.
constexpr size_t kCandidatesInOrder = 3;
constexpr size_t kCandidatesMax = 16;

}  // namespace

size_t StoreChoice::Candidate::CountGroup(const std::set<size_t>& hosts) const {
  if (!hosts.contains(host)) return 0;
  return 1 + static_cast<size_t>(std::count_if(results.begin(), results.end(), [&](const auto& r) {
           return hosts.contains(r.first) && !r.second.address().empty();
         }));
}

std::optional<size_t> StoreChoice::NextCandidate(const std::set<size_t>& hosts) {
  std::erase_if(candidates_, [&](const Candidate& c) { return !hosts.contains(c.host); });
  const size_t largest = candidates_.empty() ? 0 : Best(hosts).CountGroup(hosts);
  if (largest == hosts.size() || candidates_.size() == kCandidatesMax) return std::nullopt;
  const bool is_in_order = candidates_.size() < kCandidatesInOrder;
  std::set<size_t> left = hosts;
  for (const Candidate& candidate : candidates_) {
    left.erase(candidate.host);
    for (const auto& [host, result] : candidate.results) {
      if (!is_in_order && !result.address().empty()) left.erase(host);
    }
  }
  if (left.size() <= (is_in_order ? 0 : largest)) return std::nullopt;
  // Hosts with the same fault tend to be listed together, so the search moves away from the first.
  const size_t next = *std::next(left.begin(), is_in_order ? 0 : (std::ssize(left) - 1) / 2);
  candidates_.push_back({next, {}});
  return next;
}

void StoreChoice::AddResult(size_t host, const ProbeResult& result) {
  candidates_.back().results[host] = result;
}

bool StoreChoice::AwaitsResults(const std::set<size_t>& hosts) const {
  if (candidates_.empty()) return false;
  if (candidates_.back().results.size() + 1 < hosts.size()) return true;
  return std::any_of(hosts.begin(), hosts.end(), [this](size_t host) {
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
