#include "launcher/probes/inspect_worker.h"

#include <algorithm>
#include <filesystem>

#include "base/error.h"
#include "base/time.h"
#include "launcher/probes/effort_meter.h"
#include "launcher/python_stack/python_stack.h"
#include "watch/describe_rank.h"

namespace muster::launcher {
namespace {

using Threads = absl::StatusOr<std::vector<PythonThread>>;
using watch::RankReport;

constexpr int kFramesForDiagnosis = 6;
constexpr int kThreadsForDiagnosis = 3;
// How many of a worker's processes are looked at.
constexpr size_t kProcessesMax = 64;
// A hook that has not answered for this long cannot get the GIL.
constexpr absl::Duration kGilHeldAfter = absl::Seconds(1);

// Makes the path of the user's own file relative to the working folder, if it lies there.
void ShortenPath(v1::Frame& frame) {
  static const std::string folder = [] {
    std::error_code deleted;
    return std::filesystem::current_path(deleted).string() + "/";
  }();
  if (folder.size() > 2 && frame.file().starts_with(folder) && !watch::IsLibrary(frame))
    frame.mutable_file()->erase(0, folder.size());
}

void ShortenPaths(watch::HookState& state) {
  for (watch::GroupState& group : *state.mutable_groups()) {
    for (watch::Call& call : *group.mutable_calls()) ShortenPath(*call.mutable_site());
  }
  for (auto& exception : *state.mutable_exceptions()) ShortenPath(*exception.mutable_site());
  if (state.has_callback()) ShortenPath(*state.mutable_callback());
  if (state.has_making()) ShortenPath(*state.mutable_making()->mutable_call()->mutable_site());
  if (state.has_transfer()) ShortenPath(*state.mutable_transfer()->mutable_call()->mutable_site());
}

bool IsOfHook(const PythonFrame& frame) {
  return frame.file.find("/_muster_watch/") != std::string::npos;
}

watch::Frames ToFrames(const PythonThread& thread) {
  watch::Frames frames;
  for (const PythonFrame& each : thread.frames) {
    if (IsOfHook(each)) continue;
    v1::Frame& frame = *frames.Add();
    frame.set_file(each.file);
    frame.set_line(static_cast<uint32_t>(std::max(each.line, 0)));
    frame.set_function(each.function);
    ShortenPath(frame);
    // A forked process also has the frames that its parent had then.
    if (each.function == "_bootstrap" && each.file.ends_with("/multiprocessing/process.py")) break;
  }
  return frames;
}

watch::Frames MainFrames(const Threads& threads) {
  const bool has_main = threads.ok() && !threads->empty() && threads->front().is_main;
  return has_main ? ToFrames(threads->front()) : watch::Frames();
}

watch::Frames KeepFewFrames(const watch::Frames& frames) {
  const v1::Frame* site = watch::ChooseSite(frames);
  watch::Frames kept;
  for (int i = 0; const v1::Frame& frame : frames) {
    if (i++ < kFramesForDiagnosis || &frame == site || watch::IsLoaderFetch(frame))
      *kept.Add() = frame;
  }
  return kept;
}

bool IsStopped(pid_t pid) {
  const char state = ProcessState(pid);
  return state == 'T' || state == 't';
}

// Returns the descendants of a worker that may be worth a look, other than `main`.
std::vector<pid_t> OtherProcesses(std::vector<pid_t> tree, pid_t main) {
  std::erase(tree, main);
  tree.resize(std::min(tree.size(), kProcessesMax));
  return tree;
}

void AddLoaderWorkers(const std::vector<pid_t>& others, RankReport& report) {
  for (const pid_t pid : others) {
    const watch::Frames frames = MainFrames(ReadPythonStacks(pid));
    if (std::ranges::count(frames, "_worker_loop", &v1::Frame::function) == 0) continue;
    RankReport::Child& worker = *report.add_loader_workers();
    worker.set_pid(static_cast<uint32_t>(pid));
    worker.set_stopped(IsStopped(pid));
    *worker.mutable_stack() = KeepFewFrames(frames);
  }
}

// Adds a few of the threads that run the user's own code.
void AddUsersThreads(const Threads& threads, RankReport& report) {
  for (const PythonThread& thread : threads.value_or(std::vector<PythonThread>())) {
    const watch::Frames frames = ToFrames(thread);
    const v1::Frame* site = watch::ChooseSite(frames);
    if (!thread.is_main && site != nullptr && !watch::IsLibrary(*site) &&
        report.other_stacks_size() < kThreadsForDiagnosis) {
      *report.add_other_stacks()->add_frames() = *site;
    }
  }
}

void AddOtherStacks(const Threads& threads, const std::vector<pid_t>& others, RankReport& report) {
  const auto add = [&report](const char* part, uint32_t pid, watch::Frames frames) -> v1::Stack& {
    v1::Stack& stack = *report.add_other_stacks();
    stack.set_part(part);
    stack.set_pid(pid);
    *stack.mutable_frames() = std::move(frames);
    return stack;
  };
  for (const PythonThread& thread : threads.value_or(std::vector<PythonThread>())) {
    if (!thread.is_main && !IsOfHook(thread.frames.back()))
      add("another thread", report.pid(), ToFrames(thread));
  }
  for (const pid_t pid : others) {
    watch::Frames frames = MainFrames(ReadPythonStacks(pid));
    if (frames.empty()) continue;
    v1::Stack& stack = add("another process", static_cast<uint32_t>(pid), std::move(frames));
    if (IsStopped(pid)) stack.set_remark("stopped by a signal");
  }
}

// Returns the first Python among `tree` whose pid is above `after`, or zero.
pid_t FindPython(const std::vector<pid_t>& tree, pid_t after) {
  for (const pid_t pid : OtherProcesses(tree, 0)) {
    if (pid > after && !absl::IsNotFound(ReadPythonStacks(pid).status())) return pid;
  }
  return 0;
}

RankReport::Condition FindCondition(const Inspection& inspection, pid_t main, bool is_hooked) {
  const HookLinks::Status& hook = inspection.hook;
  const char state = ProcessState(main);
  // Without a hook it is not known which process trains, so any may be the one that matters.
  if (is_hooked ? IsStopped(main)
                : std::ranges::any_of(OtherProcesses(inspection.tree, 0), IsStopped)) {
    return RankReport::STOPPED;
  }
  if (state == 'Z' || (is_hooked && hook.state && hook.state->exiting()))
    return RankReport::EXITING;
  if (state == 'D' && !inspection.does_io) return RankReport::IN_KERNEL;
  const bool is_late = hook.unanswered > 0 && Now() - hook.asked_at >= kGilHeldAfter;
  return is_hooked && is_late ? RankReport::HOLDS_GIL : RankReport::RUNNING;
}

}  // namespace

RankReport InspectWorker(const Inspection& inspection) {
  const HookLinks::Status& hook = inspection.hook;
  RankReport report;
  // A wrapper may run one script after another, and the later one may have made no group yet.
  const bool hook_has_gone = hook.pid == 0 || ProcessState(hook.pid) == 'Z';
  const pid_t later_python = hook_has_gone ? FindPython(inspection.tree, hook.pid) : 0;
  const bool is_hooked = hook.pid != 0 && later_python == 0;
  report.set_has_hook(is_hooked);
  if (is_hooked && hook.state && inspection.stacks == Inspection::Stacks::kForDiagnosis &&
      (hook_has_gone || hook.state->exiting() || hook.state_at >= inspection.asked_at)) {
    ShortenPaths(*report.mutable_state() = *hook.state);
  }
  if (inspection.tree.empty()) {
    report.set_pid(static_cast<uint32_t>(hook.pid));
    report.set_condition(RankReport::EXITING);
    return report;
  }
  const pid_t main = is_hooked ? hook.pid : later_python != 0 ? later_python : inspection.tree[0];
  report.set_pid(static_cast<uint32_t>(main));
  report.set_condition(FindCondition(inspection, main, is_hooked));

  const Threads threads = ReadPythonStacks(main);
  const watch::Frames frames = MainFrames(threads);
  if (!threads.ok()) {
    report.set_stack_problem(absl::IsNotFound(threads.status())
                                 ? "it is not a Python process"
                                 : Error(threads.status()).headline());
  }
  const std::vector<pid_t> others = OtherProcesses(inspection.tree, main);
  if (inspection.stacks == Inspection::Stacks::kForDiagnosis) {
    *report.mutable_stack() = KeepFewFrames(frames);
    AddUsersThreads(threads, report);
    if (watch::WaitsForLoader(frames)) AddLoaderWorkers(others, report);
  } else {
    *report.mutable_stack() = frames;
    if (inspection.stacks == Inspection::Stacks::kAll) AddOtherStacks(threads, others, report);
  }
  return report;
}

}  // namespace muster::launcher
