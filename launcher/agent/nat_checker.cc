#include "launcher/agent/nat_checker.h"

#include <algorithm>

#include "absl/strings/str_cat.h"
#include "base/host_identity.h"
#include "base/message_text.h"

namespace muster::launcher {
namespace {

// This is long enough for a lost SYN to be sent twice more.
constexpr absl::Duration kNatCallTime = absl::Seconds(4);
constexpr size_t kNatTargetsMax = 8;

}  // namespace

void NatChecker::Check(const std::string& host, const std::string& met_at,
                       const google::protobuf::RepeatedPtrField<std::string>& addresses,
                       const std::string& outer_address, uint32_t port) {
  std::vector<std::string> own(addresses.begin(), addresses.end());
  std::erase(own, outer_address);
  if (own.empty() || std::ranges::count(own, met_at) > 0 || targets_.size() == kNatTargetsMax)
    return;
  for (const std::string& address : own) {
    const uint64_t link = context_.NewId();
    links_[link] = targets_.size();
    context_.Do(DialPeer{link, address, static_cast<uint16_t>(port)});
  }
  targets_.push_back({host, met_at, own.front()});
  context_.Due(deadline_ = context_.now + kNatCallTime);
}

void NatChecker::On(const Event& event) {
  if (const auto* closed = std::get_if<PeerClosed>(&event)) links_.erase(closed->link);
  const auto* opened = std::get_if<PeerConnected>(&event);
  if (opened == nullptr || !links_.contains(opened->link)) return;
  const size_t target = links_.at(opened->link);
  targets_[target].is_reached = true;
  std::erase_if(links_, [&](const auto& entry) {
    if (entry.second == target) context_.Do(ClosePeer{entry.first});
    return entry.second == target;
  });
}

bool NatChecker::IsOver() {
  if (!links_.empty() && context_.Due(deadline_)) CloseLinks();
  return links_.empty();
}

std::optional<Error> NatChecker::TakeWarning() {
  std::vector<Target> targets = std::exchange(targets_, {});
  std::erase_if(targets, [](const Target& target) { return target.is_reached; });
  if (targets.empty()) return std::nullopt;
  Error warning = Failure(absl::StrCat(Printable(targets[0].host),
                                       targets.size() > 1 ? " and other nodes are" : " is",
                                       " behind NAT, so NCCL and gloo will fail or hang"));
  for (const Target& target : targets) {
    warning.Note(Printable(absl::StrCat(context_.config.node.host(), " meets ", target.host, " as ",
                                        target.met_at, ", and cannot reach it at its own address, ",
                                        target.own_address)));
  }
  return warning.Hint(kNatHint);
}

void NatChecker::CloseLinks() {
  for (const auto& [link, target] : std::exchange(links_, {})) context_.Do(ClosePeer{link});
}

}  // namespace muster::launcher
