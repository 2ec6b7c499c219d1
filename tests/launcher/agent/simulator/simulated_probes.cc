// The part of SimulatedKeeper that is a test double for launcher/probes/. The workers make one
// collective call after another, until one of them hangs before a call and the rest wait in it.
#include "tests/launcher/agent/simulator/cluster.h"

namespace muster::sim {
namespace {

constexpr absl::Duration kPollPause = absl::Milliseconds(500);
constexpr absl::Duration kInspectionTime = absl::Milliseconds(50);
constexpr uint64_t kCallThatHangs = 23;

v1::Frame FrameAt(uint32_t line, const std::string& function) {
  v1::Frame frame;
  frame.set_file("train.py");
  frame.set_line(line);
  frame.set_function(function);
  return frame;
}

}  // namespace

void SimulatedKeeper::Hang(bool hangs) {
  if (hangs && running_.empty()) return;
  const uint64_t attempt = start_.attempt.id();
  const uint32_t rank = start_.place.rank();
  hangs ? void(cluster_.hung_ranks()[attempt].Add(RankSet::Of(rank)))
        : cluster_.hung_ranks()[attempt].Remove(RankSet::Of(rank));
  if (hangs) cluster_.rules().OnHang(attempt, rank);
}

void SimulatedKeeper::Poll() {
  if (running_.empty()) return;
  if (cluster_.hung_ranks()[start_.attempt.id()].empty()) ++progress_;
  launcher::WorkersPolled polled;
  polled.samples.assign(start_.place.rank_count(), {.progress = progress_});
  Tell(std::move(polled));
  cluster_.world().After(kPollPause, process_, [this] { Poll(); });
}

watch::RankReport SimulatedKeeper::Describe(int local_rank) {
  const RankSet& hung = cluster_.hung_ranks()[start_.attempt.id()];
  watch::RankReport report;
  report.set_rank(start_.place.rank() + static_cast<uint32_t>(local_rank));
  const bool is_hung = hung.Contains(report.rank());
  const bool is_running = running_.contains(local_rank);
  report.set_condition(is_running ? watch::RankReport::RUNNING : watch::RankReport::EXITING);
  if (is_running) *report.add_stack() = is_hung ? FrameAt(17, "load") : FrameAt(40, "step");
  if (!node_.habits.is_watched) return report;
  report.set_has_hook(true);
  watch::HookState& state = *report.mutable_state();
  state.set_progress(progress_);
  if (raised_.contains(local_rank)) state.add_exceptions()->set_text("ValueError");
  watch::GroupState& group = *state.add_groups();
  group.set_name("0");
  group.set_backend("gloo");
  group.set_recorded(true);
  group.add_members()->set_count(start_.attempt.world_size());
  group.mutable_members(0)->set_step(1);
  group.set_entered(kCallThatHangs - (is_hung ? 1 : 0));
  watch::Call& call = *group.add_calls();
  call.set_number(group.entered());
  call.set_operation("all_reduce");
  *call.mutable_site() = FrameAt(40, "step");
  call.set_pending(is_running && !is_hung && !hung.empty());
  return report;
}

void SimulatedKeeper::Inspect(const launcher::Question& question) {
  cluster_.world().After(kInspectionTime, node_.process(), [this, id = question.id()] {
    if (node_.keeper() != this) return;
    launcher::WorkersInspected inspected = {id, {}};
    for (uint32_t i = 0; i < start_.place.rank_count(); ++i)
      inspected.reports.push_back(Describe(static_cast<int>(i)));
    node_.Deliver(inspected);
  });
}

}  // namespace muster::sim
