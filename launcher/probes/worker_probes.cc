#include "launcher/probes/worker_probes.h"

#include <sys/eventfd.h>

#include <deque>
#include <filesystem>
#include <mutex>
#include <random>

#include "absl/strings/str_cat.h"
#include "base/environment_variables.h"
#include "base/error.h"
#include "base/limits.h"
#include "base/rank_set.h"
#include "base/time.h"
#include "launcher/probes/effort_meter.h"
#include "launcher/probes/hook_links.h"
#include "launcher/probes/inspect_worker.h"
#include "watch/describe_rank.h"

namespace muster::launcher {
namespace {

// Polls come at random times, so that they do not fall at the same point of every training step.
constexpr int kPollPauseMinMs = 125;
constexpr int kPollPauseMaxMs = 375;
// Effort is measured only while no worker makes calls to a group.
constexpr absl::Duration kQuietBeforeMeasuring = absl::Milliseconds(400);
// How long hooks get to describe their ranks. It leaves time to read the stacks and to answer.
const absl::Duration kHookAnswerTime = kSurveyTime / 2;
constexpr auto kProbesStopTime = std::chrono::milliseconds(500);
constexpr size_t kQuestionsMax = 8;
constexpr size_t kRateIntervals = 3;

}  // namespace

class WorkerProbes::Loop {
 public:
  Loop(bool watches, const v1::NodeReport::Place& place)
      : watches_(watches),
        first_rank_(place.rank()),
        links_(place.rank(), place.rank_count()),
        exited_(place.rank_count()),
        progress_(place.rank_count()) {}

  void AddHook(uint32_t world_size, WorkersToStart& workers) {
    // This launcher may itself be a worker of another, whose hook is not for these workers.
    workers.shared_environment["MUSTER_WATCH"] = std::nullopt;
    if (!watches_) return;
    opened_ = links_.Open();
    workers.request.set_temporary_folder(links_.folder());
    if (!opened_.ok()) return;
    const std::optional<std::string> path = Env("PYTHONPATH");
    for (uint32_t rank = first_rank_; WorkerSpec & spec : workers.specs) {
      spec.environment["PYTHONPATH"] = links_.folder() + (path ? ":" + *path : "");
      spec.environment["MUSTER_WATCH"] = absl::StrCat(
          rank++, "/", world_size, "/", spec.environment["MASTER_PORT"], "/",
          spec.environment["MASTER_ADDR"], "/", spec.environment["TORCHELASTIC_USE_AGENT_STORE"]);
    }
  }

  void Prepare(std::vector<int> pids, std::function<void(Event)> on_event) {
    pids_ = std::move(pids);
    on_event_ = std::move(on_event);
  }

  void Run() {
    if (!opened_.ok()) Emit(HookSteppedBack{0, Error(opened_).headline()});
    while (Wait(absl::InfiniteFuture())) {
      while (const std::optional<Question> question = TakeQuestion()) AnswerQuestion(*question);
    }
  }

  void Stop() {
    const std::lock_guard lock(mutex_);
    on_event_ = nullptr;
    eventfd_write(wake_.get(), 1);
    std::error_code ignored;
    std::filesystem::remove_all(links_.folder(), ignored);
  }

  void Ask(const Question& question) {
    const std::lock_guard lock(mutex_);
    if (questions_.size() < kQuestionsMax) questions_.push_back(question);
    eventfd_write(wake_.get(), 1);
  }

  bool NoteExit(size_t local_rank) {
    const std::lock_guard lock(mutex_);
    exited_[local_rank] = true;
    // Its hook may have called a moment ago.
    ReadHooksLocked();
    const HookLinks::Hook& hook = links_.hooks()[local_rank];
    return hook.pid != 0 && !hook.has_stepped_back;
  }

 private:
  void Emit(Event event) {
    const std::lock_guard lock(mutex_);
    if (on_event_) on_event_(std::move(event));
  }

  void ReadHooksLocked() {
    for (HookSteppedBack& event : links_.Read()) {
      if (on_event_) on_event_(std::move(event));
    }
    WorkersInspected unasked = {0, {}};
    for (watch::StartUp& start_up : links_.TakeStartUps()) {
      watch::RankReport& report = unasked.reports.emplace_back();
      report.set_rank(start_up.worker());
      *report.mutable_start_up() = std::move(start_up);
    }
    if (on_event_ && !unasked.reports.empty()) on_event_(std::move(unasked));
  }

  // Waits for anything to arrive, and polls the workers when that is due. Returns false once the
  // loop should stop.
  bool Wait(absl::Time deadline) {
    std::vector<pollfd> descriptors = {{wake_.get(), POLLIN, 0}};
    std::unique_lock lock(mutex_);
    links_.AddDescriptors(descriptors);
    lock.unlock();
    const absl::Duration pause = Until(std::min(deadline, next_poll_));
    poll(descriptors.data(), descriptors.size(),
         static_cast<int>(absl::ToInt64Milliseconds(pause)) + 1);
    lock.lock();
    eventfd_t ignored = 0;
    eventfd_read(wake_.get(), &ignored);
    if (!on_event_) return false;
    ReadHooksLocked();
    lock.unlock();
    if (Now() >= next_poll_) Poll();
    return true;
  }

  // Reports the answers to the last poll, and sends the next.
  void Poll() {
    next_poll_ = Now() + absl::Milliseconds(std::uniform_int_distribution(
                             kPollPauseMinMs, kPollPauseMaxMs)(random_));
    if (!watches_) return;
    WorkersPolled polled;
    std::unique_lock lock(mutex_);
    for (size_t i = 0; HookLinks::Hook & hook : links_.hooks()) {
      WorkersPolled::Sample& sample = polled.samples.emplace_back();
      if (std::exchange(hook.sample_is_new, false)) {
        sample.progress = hook.sample->progress();
        if (hook.sample->has_waiting()) sample.is_waiting = hook.sample->waiting();
        if (std::exchange(progress_[i], *sample.progress) != sample.progress) moved_at_ = Now();
      }
      links_.Ask(hook, HookLinks::Request::kSample);
      ++i;
    }
    const bool all_exited = std::ranges::count(exited_, false) == 0;
    lock.unlock();
    const bool is_quiet = Now() - moved_at_ >= kQuietBeforeMeasuring;
    is_quiet && !all_exited ? effort_.MaybeRead(pids_) : effort_.Clear();
    for (size_t i = 0; i < polled.samples.size(); ++i) {
      const std::optional<EffortMeter::Rates> rates = effort_.RatesOf(i, 1);
      polled.samples[i].is_busy = !rates || rates->cpu_percent >= watch::kIdleCpuPercent ||
                                  rates->io_bytes_per_second >= watch::kIdleBytesPerSecond ||
                                  rates->main_threads_do_io;
    }
    Emit(std::move(polled));
  }

  std::optional<Question> TakeQuestion() {
    const std::lock_guard lock(mutex_);
    if (questions_.empty()) return std::nullopt;
    const Question question = questions_.front();
    questions_.pop_front();
    return question;
  }

  // Asks every hook for its state, and waits for those that may yet answer.
  void GatherStates(absl::Time began) {
    const auto is_awaited = [began](const HookLinks::Hook& hook) {
      const bool has_answered = hook.state && (hook.state_at >= began || hook.state->exiting());
      return hook.socket.valid() && !has_answered && Now() < hook.asked_at + kHookAnswerTime;
    };
    std::unique_lock lock(mutex_);
    for (HookLinks::Hook& hook : links_.hooks()) links_.Ask(hook, HookLinks::Request::kState);
    while (std::ranges::any_of(links_.hooks(), is_awaited) && Now() < began + kHookAnswerTime) {
      lock.unlock();
      if (!Wait(began + kHookAnswerTime)) return;
      lock.lock();
    }
  }

  void AnswerQuestion(const Question& question) {
    using Stacks = Inspection::Stacks;
    const absl::Time began = Now();
    if (!question.wants_stacks()) GatherStates(began);
    const RankSet wanted = RankSet::Parse(question.ranks()).value_or(RankSet());
    const Stacks stacks = !question.wants_stacks() ? Stacks::kForDiagnosis
                          : wanted.empty()         ? Stacks::kMainThread
                                                   : Stacks::kAll;
    const ProcessTrees trees = FindProcessTrees(pids_);
    WorkersInspected inspected = {question.id(), {}};
    for (uint32_t i = 0; i < trees.size(); ++i) {
      if (!wanted.empty() && !wanted.Contains(first_rank_ + i)) continue;
      const std::optional<EffortMeter::Rates> rates = effort_.RatesOf(i, kRateIntervals);
      std::unique_lock lock(mutex_);
      const Inspection inspection = {
          exited_[i] ? std::vector<pid_t>() : trees[i], links_.hooks()[i], began, stacks,
          rates && rates->io_bytes_per_second >= watch::kIdleBytesPerSecond};
      lock.unlock();
      watch::RankReport& report = inspected.reports.emplace_back(InspectWorker(inspection));
      report.set_rank(first_rank_ + i);
      report.set_process_count(static_cast<uint32_t>(trees[i].size()));
      if (rates) report.set_cpu_percent(rates->cpu_percent);
      if (rates) report.set_io_bytes_per_second(rates->io_bytes_per_second);
    }
    for (watch::RankReport& report : inspected.reports)
      FitInto(kAnswerBytesMax / inspected.reports.size(), report);
    Emit(std::move(inspected));
  }

  static void FitInto(size_t bytes_max, watch::RankReport& report) {
    if (report.ByteSizeLong() > bytes_max) report.clear_other_stacks();
    if (report.ByteSizeLong() > bytes_max) report.clear_loader_workers();
    if (report.ByteSizeLong() > bytes_max) report.clear_state();
    while (report.ByteSizeLong() > bytes_max && !report.stack().empty())
      report.mutable_stack()->RemoveLast();
  }

  const bool watches_;
  const uint32_t first_rank_;
  const Fd wake_{eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK)};
  absl::Status opened_;
  std::vector<int> pids_;

  // It guards the next four. It is never held while /proc or a worker's memory is read.
  std::mutex mutex_;
  std::function<void(Event)> on_event_;
  HookLinks links_;
  std::vector<bool> exited_;
  std::deque<Question> questions_;

  // Only the loop's thread uses the rest.
  std::minstd_rand random_{std::random_device()()};
  absl::Time next_poll_ = Now() + absl::Milliseconds(kPollPauseMinMs);
  absl::Time moved_at_ = Now();
  std::vector<uint32_t> progress_;
  EffortMeter effort_;
};

WorkerProbes::WorkerProbes(bool watches, const v1::NodeReport::Place& place)
    : loop_(std::make_shared<Loop>(watches, place)) {}

WorkerProbes::~WorkerProbes() {
  loop_->Stop();
  if (!thread_.joinable()) return;
  finished_.wait_for(kProbesStopTime) == std::future_status::ready ? thread_.join()
                                                                   : thread_.detach();
}

void WorkerProbes::AddHook(uint32_t world_size, WorkersToStart& workers) {
  loop_->AddHook(world_size, workers);
}

void WorkerProbes::Start(std::vector<int> pids, std::function<void(Event)> on_event) {
  loop_->Prepare(std::move(pids), std::move(on_event));
  std::packaged_task<void()> run([loop = loop_] { loop->Run(); });
  finished_ = run.get_future();
  thread_ = std::thread(std::move(run));
}

void WorkerProbes::Inspect(const Question& question) { loop_->Ask(question); }

bool WorkerProbes::NoteExit(int local_rank) {
  return loop_->NoteExit(static_cast<size_t>(local_rank));
}

}  // namespace muster::launcher
