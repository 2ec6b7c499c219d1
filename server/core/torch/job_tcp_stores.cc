#include "server/core/torch/job_tcp_stores.h"

#include <algorithm>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"

namespace muster::core::torch {

JobTcpStores::JobTcpStores(Context& context, std::string job, KeySpace& keys)
    : context_(context),
      job_(std::move(job)),
      quota_(keys.quota()),
      shared_(context, quota_, job_, &keys) {}

std::string JobTcpStores::StartAttempt(const std::string& saved) {
  std::erase_if(of_attempts_, [](const auto& entry) { return !entry.second.in_use(); });
  if (!saved.empty()) return latest_ = saved;
  // The prefix must be secret, because any connection that knows it may use the attempt's keys.
  if (const auto& make_secret = context_.options.make_secret) {
    return latest_ = absl::StrCat(kAttemptPrefix, make_secret(32));
  }
  return latest_ = absl::StrFormat("%s%016x", kAttemptPrefix, context_.random());
}

TcpStore* JobTcpStores::Find(absl::string_view prefix) {
  if (prefix != latest_) return nullptr;
  return &of_attempts_.try_emplace(latest_, context_, quota_, job_, nullptr).first->second;
}

std::vector<LinkId> JobTcpStores::links() const {
  std::vector<LinkId> links;
  for (const auto& [link, client] : shared_.observer().clients()) links.push_back(link);
  for (const auto& [prefix, tcp_store] : of_attempts_) {
    for (const auto& [link, client] : tcp_store.observer().clients()) links.push_back(link);
  }
  return links;
}

bool JobTcpStores::in_use() const {
  return shared_.in_use() || shared_.observer().expects_workers() ||
         std::any_of(of_attempts_.begin(), of_attempts_.end(),
                     [](const auto& entry) { return entry.second.in_use(); });
}

void JobTcpStores::AddStatus(v1::JobStatus& status, bool list_clients) const {
  shared_.observer().AddStatus(status, list_clients);
  for (const auto& [prefix, tcp_store] : of_attempts_)
    tcp_store.observer().AddStatus(status, list_clients);
}

void JobTcpStores::CheckInvariants(Invariants& invariants) const {
  shared_.CheckInvariants(invariants);
  for (const auto& [prefix, tcp_store] : of_attempts_) tcp_store.CheckInvariants(invariants);
}

}  // namespace muster::core::torch
