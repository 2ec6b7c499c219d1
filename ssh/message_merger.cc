#include "ssh/message_merger.h"

#include <algorithm>
#include <span>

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
  // A host that repeats a message is among the senders of each of its earlier copies.
  std::deque<Pending*>& copies = by_content_[{message.label(), message.text()}];
  const auto same = std::ranges::partition_point(
      copies, [host](const Pending* copy) { return copy->hosts.contains(host); });
  if (same != copies.end()) return static_cast<void>((*same)->hosts.insert(host));
  const absl::Duration wait = message.label().empty()        ? absl::ZeroDuration()
                              : message.label() == "muster:" ? kInfoMergeTime
                                                             : kWarningMergeTime;
  pending_.push_back({message, {host}, now + wait});
  copies.push_back(&pending_.back());
}

std::vector<ConsoleMessage> MessageMerger::TakeDue(const std::set<size_t>& running,
                                                   const std::vector<size_t>& finished,
                                                   absl::Time now) {
  if (pending_.empty()) finished_before_ = finished.size();
  const auto just_finished = std::span(finished).subspan(finished_before_);
  std::vector<ConsoleMessage> due;
  for (; !pending_.empty(); pending_.pop_front()) {
    Pending& first = pending_.front();
    const auto all_sent_it = [&first](const auto& hosts) {
      return hosts.size() <= first.hosts.size() &&
             std::ranges::all_of(hosts,
                                 [&first](size_t host) { return first.hosts.contains(host); });
    };
    if (now < first.due && !all_sent_it(running)) break;
    const auto copies = by_content_.find({first.message.label(), first.message.text()});
    copies->second.pop_front();
    if (copies->second.empty()) by_content_.erase(copies);
    if (!first.message.label().empty() && !(all_sent_it(running) && all_sent_it(just_finished))) {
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
