#include "launcher/agent/worker_group.h"

#include <csignal>

#include "absl/strings/str_cat.h"
#include "base/limits.h"
#include "base/message_text.h"
#include "base/time.h"
#include "launcher/agent/restart_policy.h"

namespace muster::launcher {
namespace {

// A worker that seems to have died only because another one did is reported this much later, so
// that the report of the real cause reaches the store first.
constexpr absl::Duration kSecondaryFailureDelay = absl::Seconds(1);
// The leader explains the failure of a worker that had the hook. If it has not done so after this
// long, this node reports the failure as it stands.
const absl::Duration kLeadersDiagnosisTime = 2 * kSurveyTime;
// Leftover processes get this long to stop even if the workers used up the grace period.
constexpr absl::Duration kLeftoverTimeMin = absl::Seconds(1);

}  // namespace

void WorkerGroup::Start(StartWorkers start) {
  phase_ = Phase::kStarting;
  started_ = true;
  world_size_ = start.attempt.world_size();
  keepers_lease_end_ = lease_end_ = start.lease_end;
  context_.Do(std::move(start));
}

void WorkerGroup::On(const WorkersStarted& started) {
  phase_ = started.pids.ok() ? Phase::kRunning : Phase::kGone;
  if (started.pids.ok()) pids_ = *started.pids;
}

void WorkerGroup::On(const WorkerExited& exited) {
  const RankSet rank = RankSet::Of(ranks_.first() + static_cast<uint32_t>(exited.local_rank));
  exited_.Add(rank);
  if (exited.how == WorkerExited::How::kSucceeded) return succeeded_.Add(rank);
  local_ranks_by_cause_[exited.description.cause()] = exited.local_rank;
  if (exited.has_failed() && !exited.is_secondary()) {
    own_failures_.emplace_back().set_rank(rank.first());
    own_failures_.back().set_exit_code(exited.code);
    own_failures_.back().set_digest(exited.digest);
  }
  if (failure_ && (!failure_->is_secondary() || exited.is_secondary() || !exited.has_failed()))
    return;
  failure_ = exited;
  absl::Duration delay =
      IsExitBySignal(exited.code, SIGTERM) ? kLaunchersSignalTime : absl::ZeroDuration();
  if (world_size_ > 1 && exited.is_secondary()) delay = kSecondaryFailureDelay;
  if (world_size_ > 1 && exited.had_hook) delay = kLeadersDiagnosisTime;
  if (!exited.has_failed()) delay = absl::ZeroDuration();
  report_failure_at_ = std::min(report_failure_at_, context_.now + delay);
}

const WorkerExited* WorkerGroup::FailureToReport() {
  if (!failure_) return nullptr;
  // A launcher that is about to stop cannot wait for the leader, and must not hide the failure.
  const bool is_urgent = has_stop_signal_ && failure_->has_failed() && !failure_->is_secondary();
  return is_urgent || context_.Due(report_failure_at_) ? &*failure_ : nullptr;
}

std::optional<int> WorkerGroup::FindFailure(const std::string& cause) const {
  const auto found = local_ranks_by_cause_.find(cause);
  return found == local_ranks_by_cause_.end() ? std::nullopt : std::optional(found->second);
}

void WorkerGroup::On(const SignalReceived& signal) {
  const bool is_repeated = signal.stops && std::exchange(was_signalled_, true);
  if (signal.stops && signal.number == SIGINT) {
    if (is_repeated || leftover_deadline_) return Kill();
    // One Ctrl-C at srun or mpirun reaches every launcher, perhaps after word of another's has made
    // the workers begin to save.
    if (has_stop_signal_) return;
  }
  if (started_) unsent_signals_.push_back({signal.number, signal.stops});
  if (!signal.stops) return;
  has_stop_signal_ = true;
  BeginStop();
}

void WorkerGroup::BeginStop() {
  if (phase_ == Phase::kWaiting) phase_ = Phase::kGone;
  stop_began_ = std::min(stop_began_, context_.now);
  stop_deadline_ = stop_began_ + context_.config.grace;
}

void WorkerGroup::Stop(const std::string& cause) {
  stop_cause_ = cause;
  BeginStop();
  if (!all_exited() && !must_kill_ && !std::exchange(has_stop_signal_, true))
    unsent_signals_.push_back({SIGTERM, /*stops=*/true});
}

void WorkerGroup::Kill() {
  BeginStop();
  must_kill_ = true;
}

void WorkerGroup::Release() {
  if (phase_ != Phase::kRunning || leftovers_.empty() || leftover_deadline_) return;
  if (context_.config.is_first_process) {
    leftover_deadline_ = context_.now + context_.config.grace;
    return context_.Info(
        absl::StrCat("the workers left ", leftovers_,
                     " running; the container ends with this launcher, so it waits up to ",
                     DescribeDuration(context_.config.grace)));
  }
  phase_ = Phase::kGone;
  context_.Do(ReleaseLeftovers{});
  context_.Info(absl::StrCat("the workers left ", leftovers_,
                             " running; the job has succeeded, so nothing is stopped"));
}

void WorkerGroup::Advance() {
  if (phase_ != Phase::kRunning || killed_) return;
  if (lease_end_ > keepers_lease_end_) context_.Do(ExtendLease{keepers_lease_end_ = lease_end_});
  for (const SignalWorkers& signal : std::exchange(unsent_signals_, {})) context_.Do(signal);
  all_exited() ? AdvanceLeftovers() : AdvanceStop();
  if (must_kill_) context_.Do(KillWorkers{});
  killed_ = must_kill_;
}

void WorkerGroup::AdvanceStop() {
  if (must_kill_) return;
  if (context_.Due(stop_deadline_)) {
    killed_at_deadline_ = ranks_.Minus(exited_);
    must_kill_ = true;
    context_.Warn(DescribeKilledWorkers());
  } else if (!announced_stop_ && context_.Due(stop_began_ + kProgressInterval)) {
    announced_stop_ = true;
    context_.Info(absl::StrCat(Printable(stop_cause_), "; the workers have ",
                               DescribeDuration(stop_deadline_ - context_.now), " more to stop"));
  }
}

void WorkerGroup::AdvanceLeftovers() {
  if (leftovers_.empty() || must_kill_) return;
  if (!leftover_deadline_ && stop_deadline_ != absl::InfiniteFuture()) {
    // They share the workers' deadline, so that the whole stop fits in one grace period.
    leftover_deadline_ = std::max(stop_deadline_, context_.now + kLeftoverTimeMin);
    context_.Do(TerminateLeftovers{});
    context_.Info(absl::StrCat("the workers left ", leftovers_,
                               " running; SIGTERM was sent, and SIGKILL follows in ",
                               DescribeDuration(*leftover_deadline_ - context_.now)));
  }
  if (!leftover_deadline_ || !context_.Due(*leftover_deadline_)) return;
  must_kill_ = true;
  context_.Warn(
      absl::StrCat("killed ", leftovers_, ", still running when --shutdown-timeout ran out"));
}

v1::NodeReport::Workers WorkerGroup::state() const {
  if (finished()) return v1::NodeReport::FINISHED;
  return gone() ? v1::NodeReport::STOPPED : v1::NodeReport::RUNNING;
}

std::string WorkerGroup::DescribeKilledWorkers() const {
  if (killed_at_deadline_.empty()) return "";
  return absl::StrCat("killed ", killed_at_deadline_.Describe(), ", still running when ",
                      "--shutdown-timeout (", DescribeDuration(context_.config.grace),
                      ") ran out; a checkpoint that was being saved may be incomplete");
}

}  // namespace muster::launcher
