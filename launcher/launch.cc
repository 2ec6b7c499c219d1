#include "launcher/launch.h"

#include <csignal>

#include "base/console.h"
#include "base/environment_variables.h"
#include "base/system/child_process.h"
#include "base/time.h"
#include "launcher/agent/restart_policy.h"
#include "launcher/make_agent_config.h"
#include "launcher/process/shared_console.h"
#include "launcher/process/worker_command.h"
#include "launcher/runtime/runtime.h"
#include "proto/messages.h"

namespace muster::launcher {
namespace {

// The pre-flight has already gathered the nodes, so a long last call would only wait for those that
// failed it.
constexpr absl::Duration kLastCallAfterPreflight = absl::Seconds(5);
// Only its exit code tells a pod that was deleted from one whose job failed, and a Job or a
// PyTorchJob replaces only the first kind.
constexpr int kExitCodeOfDeletedPod = 128 + SIGTERM;

absl::StatusOr<Exit> RunNode(LauncherParts parts, AgentConfig agent, const Preflight& preflight) {
  const Options& options = parts.options;
  const discovery::RendezvousConfig& config = parts.locator.config();
  const auto is_stopped = [&parts] { return parts.signals.stopped_by() != 0; };
  MUSTER_RETURN_IF_ERROR(
      parts.logs.Prepare(options.elastic_id.empty() ? config.job : options.elastic_id));
  if (preflight) {
    const absl::Time started = Now();
    const auto passed = preflight(parts.locator, {Now() + options.timeout, is_stopped});
    if (!passed.ok() && is_stopped()) {
      const int signal = parts.signals.stopped_by();
      const std::string cause = "stopped by " + SignalName(signal);
      return Exit{.status = Failure(cause),
                  .ending = EndingForSignal(cause, agent.node.host(), signal)};
    }
    if (const v1::Problem problem = ToProblem(passed.status()); problem.has_ending())
      return Exit{.status = passed.status(), .ending = problem.ending()};
    MUSTER_ASSIGN_OR_RETURN(parts.check, passed);
    agent.is_unchecked = !parts.check.gpus;
    agent.is_left_out = parts.check.is_left_out;
    agent.stays_if_left_out = config.stays_if_left_out;
    agent.age = Now() - started;
    agent.check_interval = options.check_interval;
  }
  agent.node_rank_may_repeat = config.node_rank_may_repeat;
  SocketResult listener;
  if (!agent.is_alone()) {
    listener = Listen(config.bind, 0);
    if (listener.error != 0)
      return Failure("cannot listen for other nodes: " + ErrnoText(listener.error));
    parts.peer_listener = listener.fd.get();
    agent.node.set_peer_port(LocalPort(listener.fd.get()));
  }
  Exit exit = RunAgent(parts, std::move(agent));
  listener.fd.Close();
  if (exit.keep_hosting) {
    PrintWarning(Error(exit.status).Text());
    parts.locator.HostUntilDone(std::min(options.timeout, options.grace + kStopMargin), is_stopped);
  }
  return exit;
}

}  // namespace

absl::Status Launch(Options options, const discovery::RendezvousConfig& config,
                    const Preflight& preflight, const std::function<void(const Exit&)>& on_exit) {
  if (!config.given_name.empty()) {
    options.elastic_id = config.given_name;
  } else if (config.hosting != discovery::RendezvousConfig::Hosting::kAlone ||
             options.master_port) {
    options.elastic_id = "none";
  }
  if (options.workers > 1 && std::getenv("OMP_NUM_THREADS") == nullptr) {
    PrintInfo("setting OMP_NUM_THREADS=1, so that the workers do not overload the CPUs");
  }
  if (preflight) options.last_call = std::min(options.last_call, kLastCallAfterPreflight);
  MUSTER_ASSIGN_OR_RETURN(std::vector<std::string> program, FindProgram(options.program));
  if (options.virtual_local_rank) MUSTER_RETURN_IF_ERROR(DeviceOf(options.workers - 1).status());
  MUSTER_ASSIGN_OR_RETURN(AgentConfig agent, MakeAgentConfig(options, config));

  Signals signals(options.stop_signals, options.grace + kStopMargin);
  ConsoleQueue console;
  absl::Status status;
  {
    WorkerLogs logs(options);
    {
      discovery::StoreLocator locator(config);
      absl::StatusOr<Exit> ran =
          RunNode({options, std::move(program), locator, signals, logs, console, -1},
                  std::move(agent), preflight);
      if (ran.ok() && signals.stopped_by() == SIGTERM && Env("KUBERNETES_SERVICE_HOST"))
        ran->status = WithExitCode(ran->status, kExitCodeOfDeletedPod);
      status = ran.ok() ? ran->status : ran.status();
      if (ran.ok()) on_exit(*ran);
    }
    // The workers' last output is written before their logs are looked at.
    console.Drain(signals, status);
  }
  // The workers could not tell that their last writes failed, as they would without a launcher.
  if (const int error = SharedConsole::Of(STDOUT_FILENO).lost_output_error(); error != 0)
    status.Update(
        Failure("the workers succeeded, but some of their stdout was lost: " + ErrnoText(error)));
  console.Finish(signals, status);
  return status;
}

}  // namespace muster::launcher
