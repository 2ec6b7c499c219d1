#include "watch/script_mistakes.h"

#include <algorithm>
#include <utility>

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "base/message_text.h"
#include "base/time.h"
#include "proto/messages.h"
#include "watch/describe_rank.h"
#include "watch/explain.h"

namespace muster::watch {
namespace {

// A worker that has done nothing for this long is not busy starting further ranks.
constexpr absl::Duration kIdleBeforeWarning = absl::Seconds(3);
// One that has started some ranks already is likely to start more.
constexpr absl::Duration kIdleBeforeWarningOfChildren = absl::Seconds(30);
constexpr size_t kDescribedWorldsMax = 6;
constexpr const char* kLeaveOutNumbers =
    "pass no `rank` or `world_size` to init_process_group, which reads RANK and WORLD_SIZE";
constexpr const char* kLeaveOutSpawn =
    "call the training function directly, without mp.spawn, and take its ranks from RANK and "
    "LOCAL_RANK; or keep mp.spawn, and start one worker with --nproc-per-node 1";

v1::Ending MistakeWarning(std::string cause, std::string note, std::string hint) {
  v1::Ending ending;
  ending.set_cause(std::move(cause));
  ending.add_details(std::move(note));
  ending.set_hint(std::move(hint));
  return ending;
}

v1::Ending MakeFatal(v1::Ending ending) {
  ending.set_last(true);
  return ending;
}

// Returns "rank 1 (gpu-01)", with the rank that the launcher gave.
std::string NameWorker(const RankReport& report) {
  return absl::StrCat("rank ", report.rank(), " (", Printable(report.host()), ")");
}

std::string DescribeCaller(const RankReport& report,
                           const char* action = "calls init_process_group") {
  return absl::StrCat(report.start_up().parent_pid() != 0 ? "a child process of " : "",
                      "the worker that was started as ", NameWorker(report), " ", action,
                      AtSite(report.start_up().site()));
}

std::string PortOfAddress(const std::string& address) {
  return address.substr(address.rfind(':') + 1);
}

v1::Ending DescribeUnservedAddress(const RankReport& report) {
  const StartUp::UnservedAddress& unserved = report.start_up().unserved();
  std::string hint = unserved.is_from_variables()
                         ? "remove the lines that set MASTER_ADDR and MASTER_PORT, or use "
                           "os.environ.setdefault; `muster run` sets both"
                         : "remove the `init_method`, or make it \"env://\"; `muster run` sets "
                           "MASTER_ADDR and MASTER_PORT";
  if (unserved.reason() == StartUp::UnservedAddress::NOT_HOSTED) {
    absl::StrAppend(&hint, "; on one node, `--master-port ",
                    Printable(PortOfAddress(unserved.address())), "` runs the script unchanged");
  }
  v1::Ending ending =
      MistakeWarning(absl::StrCat("the script looks for PyTorch's store at its own address, ",
                                  Quoted(unserved.address()), ", where nothing listens"),
                     DescribeCaller(report, "tries to connect"), std::move(hint));
  if (unserved.reason() == StartUp::UnservedAddress::NO_ANSWER) return ending;
  ending.add_details(unserved.reason() == StartUp::UnservedAddress::WRONG_HOST
                         ? "that address leads to this worker's own host, and rank 0 is on another"
                         : "under a launcher, rank 0 does not start a store");
  return MakeFatal(std::move(ending));
}

v1::Ending DescribeWrongLocalRank(const RankReport& report) {
  const StartUp::WrongLocalRank& wrong = report.start_up().local_rank();
  return MistakeWarning(
      absl::StrCat("the script seems to take its local rank from ", Quoted(wrong.option()),
                   ", which is ", Printable(wrong.value()), " where LOCAL_RANK is ",
                   Printable(wrong.right_value())),
      absl::StrCat(NameWorker(report), " reads it", AtSite(report.start_up().site()),
                   "; workers may share one GPU, or each train alone"),
      absl::StrCat("add `--local-rank-arg ",
                   absl::StrContains(wrong.option(), '_') ? "underscore" : "dash",
                   "` to `muster run`, or have the script read the variable LOCAL_RANK"));
}

// Returns whether two processes that have asked for the same rank surely meant the same group.
bool AreRivals(const RankReport& first, const RankReport& second) {
  const uint32_t parent = second.start_up().parent_pid();
  // A worker's later group may well give out the same ranks again.
  const bool is_later = second.start_up().call().follows_another();
  if (first.rank() != second.rank())
    return !is_later || (parent != 0 && first.start_up().parent_pid() != 0);
  // A DataLoader's worker may run its parent's first lines again, and never use the group.
  return !is_later && parent != 0 && parent == first.start_up().parent_pid();
}

v1::Ending DescribeRankTakenTwice(const RankReport& first, const RankReport& second) {
  const StartUp::InitCall& call = second.start_up().call();
  const bool by_children =
      first.start_up().parent_pid() != 0 && second.start_up().parent_pid() != 0;
  const std::string cause =
      call.world_size() == 1
          ? "several processes each make a world of 1, so they do not train together"
          : absl::StrCat("two processes are rank ", call.rank(), " of ", call.world_size());
  v1::Ending ending = MistakeWarning(
      absl::StrCat(by_children ? "the script starts ranks of its own under the launcher: "
                               : "the script chooses its own ranks: ",
                   cause),
      DescribeCaller(first), by_children ? kLeaveOutSpawn : kLeaveOutNumbers);
  if (first.rank() != second.rank()) {
    ending.add_details(DescribeCaller(second));
    if (by_children && first.host() != second.host())
      ending.mutable_hint()->append(", and give each node's children different ranks");
  } else {
    ending.add_details("so does another of its child processes");
    ending.set_hint("pass each child's own `rank`, and the `world_size`, to init_process_group");
  }
  return ending;
}

// Returns whether the worker is one process, whose main thread waits inside torch.distributed.
bool CannotStartRanks(const RankReport& report) {
  return report.process_count() == 1 && !report.stack().empty() &&
         absl::StrContains(report.stack(0).file(), "/torch/distributed/");
}

// NCCL's ranks meet in their first collective, and not in init_process_group.
bool IsPastFirstMeeting(const RankReport& report) {
  return report.state().generation() > 1 ||
         std::ranges::any_of(report.state().groups(), [](const GroupState& group) {
           return group.entered() > 1 && !std::ranges::any_of(group.calls(), [](const Call& call) {
                    return call.number() == 1 && call.pending();
                  });
         });
}

// The processes that have asked for one size at one store.
struct AskedWorld {
  const RankReport* example = nullptr;
  std::set<uint32_t> ranks;
};

std::string DescribeAskedWorld(const AskedWorld& world) {
  const StartUp& start_up = world.example->start_up();
  const std::string& store = start_up.call().store();
  return absl::StrCat("the world of ", start_up.call().world_size(), " at ",
                      store.empty() ? "the launcher's MASTER_PORT" : Quoted(store), " has only ",
                      Count(world.ranks.size(), "rank"), "; ", NameWorker(*world.example),
                      " asks for it", AtSite(start_up.site()));
}

}  // namespace

std::optional<v1::Ending> ScriptMistakeFinder::Add(uint32_t node_rank, const RankReport& report) {
  const StartUp& start_up = report.start_up();
  if (start_up.has_call()) return AddCall(node_rank, report);
  if (start_up.has_unserved()) {
    v1::Ending ending = DescribeUnservedAddress(report);
    return ending.last() ? ending : WarnOnce(std::move(ending));
  }
  if (start_up.has_local_rank()) {
    v1::Ending warning = DescribeWrongLocalRank(report);
    local_rank_hint_ = warning.hint();
    return WarnOnce(std::move(warning));
  }
  has_met_ = has_met_ || start_up.has_met();
  return std::nullopt;
}

std::optional<v1::Ending> ScriptMistakeFinder::AddCall(uint32_t node_rank,
                                                       const RankReport& report) {
  const StartUp& start_up = report.start_up();
  const StartUp::InitCall& call = start_up.call();
  if (call.rank() >= call.world_size()) {
    return MakeFatal(MistakeWarning(
        absl::StrCat("the script asks to be rank ", call.rank(), " in a world of ",
                     call.world_size(), ", and the job has ", Count(worker_count_, "worker")),
        DescribeCaller(report), kLeaveOutNumbers));
  }
  const bool is_launchers_store = call.store().empty();
  if (call.world_size() == 1 && start_up.parent_pid() != 0)
    return is_launchers_store ? AddChildsWorldOfOne(report) : std::nullopt;
  const auto [holder, is_new] = holders_.try_emplace(
      {call.store(), is_launchers_store ? 0 : node_rank, call.world_size(), call.rank()}, report);
  if (is_launchers_store) {
    callers_.insert(report.rank());
    if (!first_call_) first_call_ = start_up;
    sizes_differ_ = sizes_differ_ || call.world_size() != first_call_->call().world_size();
    any_child_called_ = any_child_called_ || start_up.parent_pid() != 0;
    ranks_taken_ += is_new ? 1 : 0;
  }
  if (is_new) return std::nullopt;

  const RankReport& first = holder->second;
  if (!AreRivals(first, report)) return std::nullopt;
  v1::Ending ending = DescribeRankTakenTwice(first, report);
  if (!local_rank_hint_.empty()) ending.set_hint(local_rank_hint_);
  if (call.world_size() > 1) return MakeFatal(std::move(ending));
  return is_launchers_store ? WarnOnce(std::move(ending)) : std::nullopt;
}

std::optional<v1::Ending> ScriptMistakeFinder::AddChildsWorldOfOne(const RankReport& report) {
  lone_children_.try_emplace(report.rank(), report);
  // A helper process may well have a world of its own, beside the one in which the workers train.
  if (worker_count_ == 1 || lone_children_.size() < worker_count_ || !holders_.empty())
    return std::nullopt;
  v1::Ending warning =
      DescribeRankTakenTwice(lone_children_.begin()->second, lone_children_.rbegin()->second);
  warning.set_hint(absl::StrCat(kLeaveOutNumbers, ", and do not use mp.spawn"));
  return WarnOnce(std::move(warning));
}

bool ScriptMistakeFinder::IsWorldUnfilled() const {
  return first_call_ && !sizes_differ_ && !has_met_ && callers_.size() == worker_count_ &&
         first_call_->call().world_size() > std::max(worker_count_, ranks_taken_);
}

std::optional<v1::Ending> ScriptMistakeFinder::JudgeUnfilledWorld(const Reports& reports) {
  if (!first_call_ || !IsWorldUnfilled()) return std::nullopt;
  absl::Duration all_idle_for = absl::InfiniteDuration();
  for (const RankReport& report : reports) {
    if (report.condition() == RankReport::UNREACHABLE || report.has_exit()) return std::nullopt;
    all_idle_for = std::min(all_idle_for, FromProto(report.idle_for()));
  }
  const uint32_t size = first_call_->call().world_size();
  v1::Ending ending = MistakeWarning(
      absl::StrCat("the script asks for a world of ", size, ", but `muster run` started ",
                   Count(worker_count_, "worker")),
      absl::StrCat("only ", ranks_taken_, " of its ranks called init_process_group",
                   AtSite(first_call_->site())),
      absl::StrCat("start ", size, " workers in all, with --nproc-per-node and --nnodes; or ",
                   kLeaveOutNumbers));
  if (any_child_called_) {
    return all_idle_for >= kIdleBeforeWarningOfChildren ? WarnOnce(std::move(ending))
                                                        : std::nullopt;
  }
  if (std::ranges::all_of(reports, CannotStartRanks)) return MakeFatal(std::move(ending));
  // Any other process may be a rank that has yet to call, or may start ranks one after another.
  return all_idle_for >= kIdleBeforeWarning ? WarnOnce(std::move(ending)) : std::nullopt;
}

std::optional<v1::Diagnosis> ScriptMistakeFinder::DiagnoseUnmetWorlds(
    const Reports& reports) const {
  if (has_met_ || std::ranges::any_of(reports, IsPastFirstMeeting)) return std::nullopt;
  std::map<std::pair<std::string, uint32_t>, AskedWorld> worlds;
  for (const auto& [place, report] : holders_) {
    const StartUp::InitCall& call = report.start_up().call();
    // Ranks may know one host by different names.
    AskedWorld& world =
        worlds[{call.store().starts_with('/') ? call.store() : PortOfAddress(call.store()),
                call.world_size()}];
    if (world.example == nullptr) world.example = &report;
    world.ranks.insert(call.rank());
  }
  std::erase_if(worlds,
                [](const auto& each) { return each.second.ranks.size() == each.first.second; });
  if (worlds.empty()) return std::nullopt;

  Ranks waiting;
  for (const RankReport& report : reports) waiting.push_back(report.rank());
  v1::Diagnosis diagnosis = MakeDiagnosis(v1::Diagnosis::MISMATCH, reports, {}, waiting);
  diagnosis.set_message(
      worlds.size() > 1
          ? "the ranks give init_process_group different addresses or world sizes, so they cannot "
            "meet"
          : absl::StrCat("the script asks for a world of ", worlds.begin()->first.second,
                         ", and not all of its ranks have come; the job has ",
                         Count(worker_count_, "worker")));
  for (const auto& [key, world] : worlds) {
    if (std::cmp_less(diagnosis.notes_size(), kDescribedWorldsMax))
      diagnosis.add_notes(DescribeAskedWorld(world));
  }
  diagnosis.set_hint(
      "leave MASTER_ADDR and MASTER_PORT as they are, and pass no `init_method`, `rank` or "
      "`world_size` to init_process_group");
  return diagnosis;
}

std::optional<v1::Ending> ScriptMistakeFinder::WarnOnce(v1::Ending warning) {
  if (std::exchange(has_warned_, true)) return std::nullopt;
  return warning;
}

}  // namespace muster::watch
