#include "ssh/task.h"

#include <fcntl.h>

#include <csignal>
#include <mutex>
#include <thread>

#include "absl/time/clock.h"
#include "base/console.h"
#include "base/error.h"
#include "base/fd.h"
#include "base/file_io.h"
#include "ssh/wire_format.h"

namespace muster::ssh {
namespace {

constexpr absl::Duration kTaskHeartbeatInterval = absl::Seconds(1);

// Any thread may call this.
void WriteToRelay(const FromHost& message) {
  static std::mutex& mutex = *new std::mutex;
  const std::lock_guard lock(mutex);
  WriteAll(kToRelayFd, EncodeMessage(message));
}

// The thread lasts as long as the process. It blocks all signals, since they are meant for others.
void StartHeartbeats() {
  sigset_t all;
  sigset_t previous;
  sigfillset(&all);
  pthread_sigmask(SIG_BLOCK, &all, &previous);
  std::thread([] {
    while (true) {
      absl::SleepFor(kTaskHeartbeatInterval);
      WriteToRelay(FromHost());
    }
  }).detach();
  pthread_sigmask(SIG_SETMASK, &previous, nullptr);
}

}  // namespace

absl::StatusOr<Task> Task::Attach() {
  Task task;
  if (fcntl(kToRelayFd, F_SETFD, FD_CLOEXEC) != 0 ||
      !task.placement_.ParseFromFileDescriptor(Fd(kPlacementFd).get())) {
    return UsageError("this command is for --ssh alone");
  }
  // A report then names this node as --hosts does.
  setenv("MUSTER_NODE_NAME", task.placement_.name().c_str(), 1);
  // These are meant for the workers, and must not kill a launcher that has yet to handle them.
  sigset_t forwarded;
  sigemptyset(&forwarded);
  for (const int number : {SIGUSR1, SIGUSR2}) sigaddset(&forwarded, number);
  pthread_sigmask(SIG_BLOCK, &forwarded, nullptr);
  SetConsoleRelay([](absl::string_view label, absl::string_view text) {
    FromHost message;
    message.mutable_message()->set_label(std::string(label));
    message.mutable_message()->set_text(std::string(text));
    WriteToRelay(message);
  });
  StartHeartbeats();
  return task;
}

void Task::Place(discovery::RendezvousFlags& flags) const {
  flags.job = placement_.job();
  flags.credentials.token = placement_.token();
  flags.credentials.token_source = "the command that started this node over ssh";
  flags.nodes_min = placement_.nodes_min();
  flags.nodes_max = placement_.nodes_max();
  flags.node_rank =
      placement_.has_node_rank() ? std::optional(placement_.node_rank()) : std::nullopt;
  if (placement_.has_address()) flags.address = placement_.address();
  if (!placement_.has_endpoint()) return;
  flags.endpoint = placement_.endpoint();
  flags.is_static = true;
  flags.is_host = placement_.hosts_store();
}

void Task::SendResult(const launcher::Exit& exit) {
  TaskResult result;
  *result.mutable_fault() = ToFault(exit.status);
  if (exit.ending) *result.mutable_ending() = *exit.ending;
  if (exit.attempt) *result.mutable_attempt() = *exit.attempt;
  Send(result);
}

void Task::SendResult(bool passed, const std::optional<check::Report>& report) {
  TaskResult result;
  result.set_passed(passed);
  if (sends_report() && report) result.set_report(report->SerializeAsString());
  Send(result);
}

void Task::Send(const TaskResult& result) {
  if (std::exchange(has_sent_result_, true)) return;
  FromHost message;
  *message.mutable_result() = result;
  WriteToRelay(message);
}

}  // namespace muster::ssh
