#include "ssh/message_merger.h"

#include <algorithm>

#include "absl/strings/str_cat.h"
#include "base/host_list.h"

namespace muster::ssh {
namespace {

// How long a message waits for other hosts to send the same. Most that are labelled "muster:" are
// about one node, and should not fall far behind the workers' output.
constexpr absl::Duration kInfoMergeTime = absl::Milliseconds(300);
constexpr absl::Duration kWarningMergeTime = absl::Seconds(2);

}  // namespace

void MessageMerger::Add(size_t host, const ConsoleMessage& message, absl::Time now) {
  if (message.label().empty() && std::exchange(last_report_, message.text()) == message.text())
    return;
  const auto same = std::find_if(pending_.begin(), pending_.end(), [&](const Pending& pending) {
    return pending.message.text() == message.text() && pending.message.label() == message.label() &&
           !pending.hosts.contains(host);
  });
  if (same != pending_.end()) return static_cast<void>(same->hosts.insert(host));
  const absl::Duration wait = message.label().empty()        ? absl::ZeroDuration()
                              : message.label() == "muster:" ? kInfoMergeTime
                                                             : kWarningMergeTime;
  pending_.push_back({message, {host}, now + wait});
}

std::vector<ConsoleMessage> MessageMerger::TakeDue(const std::set<size_t>& running,
                                                   absl::Time now) {
  if (pending_.empty()) expected_.clear();
  expected_.insert(running.begin(), running.end());
  std::vector<ConsoleMessage> due;
  for (; !pending_.empty(); pending_.pop_front()) {
    Pending& first = pending_.front();
    if (now < first.due && !std::ranges::includes(first.hosts, running)) break;
    if (!first.message.label().empty() && !std::ranges::includes(first.hosts, expected_)) {
      std::vector<std::string> names;
      names.reserve(first.hosts.size());
      for (const size_t host : first.hosts) names.push_back(logins_[host]);
      first.message.set_text(absl::StrCat("from ", FoldHosts(names), ": ", first.message.text()));
    }
    due.push_back(std::move(first.message));
  }
  return due;
}

}  // namespace muster::ssh
