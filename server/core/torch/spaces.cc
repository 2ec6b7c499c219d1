#include "server/core/torch/spaces.h"

#include <algorithm>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"

namespace muster::core::torch {

Spaces::Spaces(Context& context, std::string job, KeySpace& keys)
    : context_(context),
      job_(std::move(job)),
      account_(keys.account()),
      shared_(context, account_, job_, &keys) {}

std::string Spaces::StartAttempt(const std::string& saved) {
  std::erase_if(of_attempts_, [](const auto& entry) { return !entry.second.in_use(); });
  if (!saved.empty()) return latest_ = saved;
  // Knowing it is what admits a connection to the attempt's keys.
  if (const auto& make_secret = context_.options.make_secret) {
    return latest_ = absl::StrCat(kAttemptPrefix, make_secret(32));
  }
  return latest_ = absl::StrFormat("%s%016x", kAttemptPrefix, context_.random());
}

Space* Spaces::Find(absl::string_view prefix) {
  if (prefix != latest_) return nullptr;
  return &of_attempts_.try_emplace(latest_, context_, account_, job_, nullptr).first->second;
}

std::vector<LinkId> Spaces::links() const {
  std::vector<LinkId> links;
  for (const auto& [link, peer] : shared_.witness().peers()) links.push_back(link);
  for (const auto& [prefix, space] : of_attempts_) {
    for (const auto& [link, peer] : space.witness().peers()) links.push_back(link);
  }
  return links;
}

bool Spaces::in_use() const {
  return shared_.in_use() || shared_.witness().expects_workers() ||
         std::any_of(of_attempts_.begin(), of_attempts_.end(),
                     [](const auto& entry) { return entry.second.in_use(); });
}

void Spaces::AddStatus(v1::JobStatus& status, bool list_clients) const {
  shared_.witness().AddStatus(status, list_clients);
  for (const auto& [prefix, space] : of_attempts_) space.witness().AddStatus(status, list_clients);
}

}  // namespace muster::core::torch
