#include "watch/describe_rank.h"

#include <algorithm>
#include <map>

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "base/byte_size.h"
#include "base/host_list.h"
#include "base/message_text.h"

namespace muster::watch {
namespace {

constexpr size_t kNamedRangesMax = 12;
constexpr size_t kShownTextBytes = 240;
constexpr size_t kActivitiesMax = 4;

std::string Shown(absl::string_view text) {
  return Printable(text.substr(0, kShownTextBytes)) + (text.size() > kShownTextBytes ? "..." : "");
}

// Returns 0 for the user's own code, 1 for an installed package, and 2 for PyTorch or Python. The
// hook chooses the sites of calls in the same way, in python/hook/_muster_watch/frames.py.
int DistanceFromUser(const v1::Frame& frame) {
  const auto has = [&frame](const char* part) { return absl::StrContains(frame.file(), part); };
  if (frame.file().starts_with('<') || has("-packages/torch/")) return 2;
  if (has("/site-packages/") || has("/dist-packages/")) return 1;
  return has("/lib/python3") ? 2 : 0;
}

std::string AtSiteOf(const Frames& frames) {
  const v1::Frame* site = ChooseSite(frames);
  return site != nullptr ? AtSite(*site) : "";
}

bool IsJoiningThreads(const Frames& frames) {
  return std::ranges::any_of(frames, [](const v1::Frame& frame) {
    return frame.function() == "_shutdown" && frame.file().ends_with("/threading.py");
  });
}

std::string DescribeRunning(const RankReport& report) {
  if (IsJoiningThreads(report.stack())) return "has reached its end, but waits for its threads";
  const std::string at = report.state().has_callback()
                             ? " in a callback" + AtSite(report.state().callback())
                             : AtSiteOf(report.stack());
  if (!report.loader_workers().empty()) return "waits for its DataLoader" + at;
  if (!report.has_cpu_percent()) return "is running" + at;
  const bool is_idle =
      report.cpu_percent() < kIdleCpuPercent && report.io_bytes_per_second() < kIdleBytesPerSecond;
  return (is_idle ? "is idle" : "is busy") + at;
}

void AddLoaderWorkers(const RankReport& report, std::vector<std::string>& details) {
  // A worker that has nothing to do waits in its loop, and is in none of the data set's code.
  const auto is_fetching = [](const RankReport::Child& worker) {
    return worker.stopped() || std::ranges::any_of(worker.stack(), IsLoaderFetch);
  };
  size_t shown = 0;
  for (const RankReport::Child& worker : report.loader_workers()) {
    if (!is_fetching(worker) || ++shown > kActivitiesMax) continue;
    details.push_back(absl::StrCat("its DataLoader's worker, pid ", worker.pid(), ", is",
                                   worker.stopped() ? " stopped by a signal" : "",
                                   AtSiteOf(worker.stack())));
  }
  if (shown == 0 && !report.loader_workers().empty())
    details.emplace_back("none of its DataLoader's workers is fetching a batch");
}

}  // namespace

RankSet ToRankSet(const Ranks& ranks) {
  RankSet set;
  for (size_t begin = 0, end = 1; begin < ranks.size(); begin = end++) {
    while (end < ranks.size() && ranks[end] == ranks[end - 1] + 1) ++end;
    set.Add(RankSet::Span(ranks[begin], static_cast<uint32_t>(end - begin)));
  }
  return set;
}

std::string NameRanks(const Ranks& ranks) {
  const RankSet all = ToRankSet(ranks);
  RankSet named;
  for (const auto& [begin, end] : all.ranges()) {
    if (named.ranges().size() == kNamedRangesMax)
      return absl::StrCat(named.Describe(), " and ", all.size() - named.size(), " more");
    named.Add(RankSet::Span(begin, end - begin));
  }
  return named.Describe();
}

std::string NameWithHosts(const Reports& reports, const Ranks& ranks) {
  std::vector<std::string> hosts;
  for (const uint32_t rank : ranks) {
    if (hosts.empty() || hosts.back() != reports[rank].host())
      hosts.push_back(reports[rank].host());
  }
  std::string place = Shown(FoldHosts(std::move(hosts)));
  if (ranks.size() == 1 && reports[ranks[0]].pid() != 0)
    absl::StrAppend(&place, ", pid ", reports[ranks[0]].pid());
  return place.empty() ? NameRanks(ranks) : absl::StrCat(NameRanks(ranks), " (", place, ")");
}

bool IsLibrary(const v1::Frame& frame) { return DistanceFromUser(frame) > 0; }

bool IsLoaderFetch(const v1::Frame& frame) { return frame.file().ends_with("/_utils/fetch.py"); }

const v1::Frame* ChooseSite(const Frames& frames) {
  return frames.empty() ? nullptr : &*std::ranges::min_element(frames, {}, DistanceFromUser);
}

std::string AtSite(const v1::Frame& frame) {
  if (frame.file().empty()) return "";
  const std::string function =
      frame.function() == "<module>" ? "" : " in " + Quoted(frame.function());
  return absl::StrCat(" at ", Shown(frame.file()), ":", frame.line(), function);
}

bool WaitsForLoader(const Frames& frames) {
  return std::ranges::any_of(frames, [](const v1::Frame& frame) {
    return frame.function() == "_try_get_data" && frame.file().ends_with("/dataloader.py");
  });
}

std::string DescribeActivity(const RankReport& report) {
  switch (report.condition()) {
    case RankReport::RUNNING:
      return DescribeRunning(report);
    case RankReport::HOLDS_GIL:
      return (report.other_stacks().empty()
                  ? "holds the GIL"
                  : "holds the GIL in one of its threads, of which the main one is") +
             AtSiteOf(report.stack());
    case RankReport::STOPPED:
      return "is stopped by a signal" + AtSiteOf(report.stack());
    case RankReport::IN_KERNEL:
      return "is blocked in the kernel, as on a disk or a driver," + AtSiteOf(report.stack());
    case RankReport::EXITING:
      return "is exiting" + AtSiteOf(report.stack());
    case RankReport::EXITED:
      return report.exit().succeeded() ? "has exited with code 0" : "has failed";
    default:
      return "cannot be seen, because its launcher does not answer";
  }
}

std::string DescribeException(const RankReport& report) {
  const HookState::Exception& first = report.state().exceptions(0);
  return absl::StrCat("it has raised an exception", AtSite(first.site()), ": ",
                      Shown(first.text()));
}

std::vector<std::string> DescribeDetails(const RankReport& report) {
  std::vector<std::string> details;
  if (report.has_cpu_percent() && report.condition() != RankReport::EXITED) {
    const uint64_t bytes = report.io_bytes_per_second();
    details.push_back(absl::StrCat(
        "with its child processes it uses ", report.cpu_percent(), "% CPU, and ",
        bytes == 0 ? "reads and writes nothing"
                   : absl::StrCat("reads or writes ", FormatBytes(bytes), " a second")));
  }
  if (report.state().has_callback()) return details;
  if (!report.stack().empty() && ChooseSite(report.stack()) != &report.stack(0) &&
      report.loader_workers().empty()) {
    details.push_back("its innermost call is" + AtSite(report.stack(0)));
  }
  if (!report.stack_problem().empty() && report.condition() < RankReport::EXITING)
    details.push_back("its stack is not known: " + Shown(report.stack_problem()));
  for (const v1::Stack& thread : report.other_stacks())
    details.push_back("another of its threads is" + AtSiteOf(thread.frames()));
  if (!report.state().exceptions().empty()) details.push_back(DescribeException(report));
  AddLoaderWorkers(report, details);
  return details;
}

std::vector<std::string> DescribeActivities(const Reports& reports, const Ranks& ranks) {
  std::map<std::string, Ranks> by_activity;
  for (const uint32_t rank : ranks) by_activity[DescribeActivity(reports[rank])].push_back(rank);
  std::vector<std::pair<std::string, Ranks>> sorted(by_activity.begin(), by_activity.end());
  std::ranges::sort(sorted, {},
                    [](const auto& each) { return std::pair(each.second.size(), each.second[0]); });
  std::vector<std::string> sentences;
  for (const auto& [activity, alike] : sorted) {
    if (sentences.size() == kActivitiesMax) {
      sentences.push_back(
          absl::StrCat("the rest are in ", Count(sorted.size() - kActivitiesMax, "other place")));
      break;
    }
    sentences.push_back(absl::StrCat(alike.size() > 1 ? "each of " : "",
                                     NameWithHosts(reports, alike), " ", activity));
  }
  return sentences;
}

std::string NameGroup(const std::string& name) {
  return name == "0" ? "the default group" : "group " + Quoted(name);
}

std::string DescribeCall(const Call& call) {
  if (!call.has_elements()) return Shown(call.operation());
  return absl::StrCat(Shown(call.operation()), " of ",
                      Count(call.elements(), Shown(call.type()) + " element"));
}

std::string DescribeWait(const Reports& reports, const Wait& wait) {
  const bool is_named = wait.call != nullptr && !wait.call->implicit();
  const std::string operation = is_named ? Shown(wait.call->operation()) : "collective";
  std::string call = absl::StrCat(operation, " #", wait.number, " of ", NameGroup(wait.group_name));
  if (wait.kind == Wait::Kind::kMakingGroup) {
    call = absl::StrCat(operation, ", to make ", NameGroup(wait.group_name));
  } else if (wait.kind == Wait::Kind::kTransfer) {
    call = absl::StrCat(operation, " on ", NameGroup(wait.group_name));
  } else if (is_named && wait.call->makes_communicator()) {
    call += ", for which NCCL is still making the communicator";
  }
  const Ranks& awaited = wait.missing.empty() ? wait.silent : wait.missing;
  const std::string site =
      wait.call != nullptr ? AtSite(wait.call->site()) : AtSiteOf(reports[wait.waiters[0]].stack());
  const bool have_failed = std::ranges::all_of(wait.waiters, [&reports](uint32_t rank) {
    return reports[rank].condition() >= RankReport::EXITING;
  });
  const char* verb = have_failed ? " waited" : wait.waiters.size() == 1 ? " waits" : " wait";
  return absl::StrCat(NameRanks(wait.waiters), verb,
                      awaited.empty() ? "" : " for " + NameRanks(awaited), " in ", call,
                      site.empty() ? "" : ",", site);
}

}  // namespace muster::watch
