#include "launcher/agent/node_watch.h"

#include "absl/strings/str_cat.h"
#include "base/message_text.h"
#include "base/time.h"
#include "proto/describe.h"
#include "proto/messages.h"

namespace muster::launcher {
namespace {

// A longer gap between two polls means that the launcher was paused, and perhaps its workers too.
constexpr absl::Duration kPollGapMax = absl::Seconds(2);

}  // namespace

NodeWatch::NodeWatch(Context& context, const StoreContact& store,
                     const v1::NodeReport::Place& place)
    : context_(context), store_(store), first_rank_(place.rank()), workers_(place.rank_count()) {}

void NodeWatch::On(const Event& event) {
  if (const auto* started = std::get_if<WorkersStarted>(&event); started && started->pids.ok()) {
    has_started_ = true;
    started_at_ = polled_at_ = context_.now;
    for (size_t i = 0; i < workers_.size(); ++i)
      workers_[i].pid = static_cast<uint32_t>(started->pids->at(i));
  } else if (const auto* exited = std::get_if<WorkerExited>(&event)) {
    const watch::RankReport report = DescribeExit(*exited);
    workers_.at(static_cast<size_t>(exited->local_rank)).exit = report.exit();
    quiet_for_ = absl::ZeroDuration();
    if (exited->has_failed() && exited->had_hook && !failure_) failure_ = report;
  } else if (const auto* polled = std::get_if<WorkersPolled>(&event); polled && has_started_) {
    OnPolled(*polled);
  } else if (const auto* inspected = std::get_if<WorkersInspected>(&event);
             inspected && has_started_) {
    OnInspected(*inspected);
  } else if (const auto* off = std::get_if<HookSteppedBack>(&event);
             off && !std::exchange(context_.has_said_hook_stepped_back, true)) {
    context_.Info(absl::StrCat("cannot watch the collectives of rank ",
                               first_rank_ + static_cast<uint32_t>(off->local_rank), ": ",
                               Printable(off->reason), "; the job goes on"));
  }
}

void NodeWatch::OnPolled(const WorkersPolled& polled) {
  const absl::Duration elapsed =
      std::min(context_.now - std::exchange(polled_at_, context_.now), kPollGapMax);
  quiet_for_ += elapsed;
  for (size_t i = 0; i < workers_.size(); ++i) {
    Worker& worker = workers_[i];
    const WorkersPolled::Sample& sample = polled.samples.at(i);
    const bool has_moved = sample.progress && sample.progress != worker.progress;
    if (has_moved) {
      worker.progress = sample.progress;
      quiet_for_ = absl::ZeroDuration();
    }
    worker.idle_for =
        has_moved || sample.is_busy ? absl::ZeroDuration() : worker.idle_for + elapsed;
    if (sample.is_waiting) worker.meter.AddPoll(*sample.is_waiting, has_moved);
  }
}

void NodeWatch::Ask(const Question& question) {
  if (has_started_) return context_.Do(InspectWorkers{question});
  answers_.emplace_back().set_id(question.id());
}

void NodeWatch::OnInspected(const WorkersInspected& inspected) {
  Answer& answer = answers_.emplace_back();
  answer.set_id(inspected.id);
  for (watch::RankReport report : inspected.reports) {
    Worker& worker = workers_.at(report.rank() - first_rank_);
    if (report.has_state() && worker.progress != report.state().progress()) {
      worker.progress = report.state().progress();
      quiet_for_ = worker.idle_for = absl::ZeroDuration();
    }
    if (worker.exit) {
      report.set_condition(watch::RankReport::EXITED);
      *report.mutable_exit() = *worker.exit;
    }
    if (report.pid() == 0) report.set_pid(worker.pid);
    report.set_host(context_.config.node.host());
    *report.mutable_idle_for() = ToProto(worker.idle_for);
    *answer.add_reports() = std::move(report);
  }
  *answer.mutable_activity() = DescribeActivity();
}

watch::RankReport NodeWatch::DescribeExit(const WorkerExited& exited) const {
  watch::RankReport report;
  report.set_rank(first_rank_ + static_cast<uint32_t>(exited.local_rank));
  report.set_host(context_.config.node.host());
  report.set_condition(watch::RankReport::EXITED);
  watch::Exit& exit = *report.mutable_exit();
  exit.set_succeeded(exited.how == WorkerExited::How::kSucceeded);
  *exit.mutable_description() = exited.description;
  exit.set_symptom(exited.symptom);
  exit.set_by_own_signal(exited.by_own_signal);
  exit.set_code(exited.code);
  exit.set_digest(exited.digest);
  return report;
}

Activity NodeWatch::DescribeActivity() const {
  Activity activity;
  if (has_started_) {
    *activity.mutable_quiet_for() =
        ToProto(quiet_for_ + std::min(context_.now - polled_at_, kPollGapMax));
  }
  const auto is_measured = [](const Worker& each) { return !each.exit && each.meter.shares(); };
  if (!std::ranges::all_of(workers_, is_measured)) return activity;
  for (const Worker& worker : workers_) {
    activity.add_waiting(worker.meter.shares()->latest);
    activity.add_waiting_before(worker.meter.shares()->before);
  }
  return activity;
}

absl::Duration NodeWatch::HealthyTime(bool has_hung) const {
  if (!has_started_) return absl::ZeroDuration();
  const absl::Time end = stalled_at_.value_or(
      has_hung ? context_.now - context_.config.watch.hang_timeout : context_.now);
  return std::max(end - started_at_, absl::ZeroDuration());
}

void NodeWatch::Show(const v1::Diagnosis& stall) {
  if (stall.kind() == v1::Diagnosis::KIND_UNSPECIFIED) {
    stalled_at_.reset();
  } else if (!stalled_at_) {
    stalled_at_ = context_.now - context_.config.watch.stall_warning;
  }
  const v1::Diagnosis earlier = std::exchange(shown_, stall);
  if (stall.kind() == earlier.kind() && stall.culprits() == earlier.culprits()) return;
  if (stall.kind() == v1::Diagnosis::KIND_UNSPECIFIED)
    return context_.Info("the job is making progress again");
  const std::string stacks =
      absl::StrCat("`muster stacks --addr ", Printable(ShellWord(store_.address())), " --job ",
                   Printable(ShellWord(context_.config.job)), "` prints every rank's stack");
  Error error = ToError(DescribeStall(stall));
  context_.Warn((error.hint().empty() ? error.Hint(stacks) : error.Note(stacks)).Text());
}

}  // namespace muster::launcher
