#include "ssh/run_on_hosts.h"

#include <algorithm>
#include <cerrno>
#include <deque>

#include "absl/strings/str_cat.h"
#include "base/console.h"
#include "base/host_list.h"
#include "base/system/find_program.h"
#include "base/this_host.h"
#include "base/time.h"
#include "launcher/make_agent_config.h"
#include "launcher/process/signals.h"
#include "ssh/connection.h"
#include "ssh/console.h"
#include "ssh/coordinator.h"
#include "ssh/message_merger.h"

namespace muster::ssh {
namespace {

constexpr absl::Duration kTickInterval = absl::Milliseconds(100);
// By default, sshd on a jump host starts to refuse logins when ten are under way. The limit also
// keeps copies from starving each other, and spares most hosts with a shared home their copy.
constexpr ptrdiff_t kStartingMax = 8;
// When the user is first told which hosts are being waited for. The time then doubles.
constexpr absl::Duration kFirstProgressTime = absl::Seconds(5);

void PrintMessage(const ConsoleMessage& message) {
  if (message.label().empty()) return PrintReport(message.text());
  if (message.label() == "muster:") return PrintInfo(message.text());
  if (message.label() == "waiting:") return PrintWaiting(message.text());
  PrintWarning(message.text());
}

class LocalRuntime {
 public:
  LocalRuntime(const Job& job, const Executable& executable) : job_(job) {
    Prepare& prepare = *prepare_.mutable_prepare() = job.prepare;
    prepare.set_has_one_console(console_.is_one_file());
    prepare.set_silence_limit_ms(absl::ToInt64Milliseconds(job.silence_limit));
    prepare.set_stop_time_ms(absl::ToInt64Milliseconds(job.grace + launcher::kStopMargin));
    for (size_t host = 0; host < job.logins.size(); ++host) {
      connections_.emplace_back(
          loop_, job.logins[host], executable,
          Connection::Limits{job.login_time, job.silence_limit},
          Connection::Handlers{[this, host] { connections_[host].Send(prepare_); },
                               [this, host](const FromHost& message) { OnMessage(host, message); },
                               [this, host](const Error& reason) {
                                 coordinator_.OnLost(host, reason, Now());
                                 Advance();
                               }});
    }
  }

  absl::Status Run(launcher::Signals& signals, const Conclude& conclude) {
    const launcher::Signals::Scope scope(signals, [this](int number, bool stops) {
      loop_.Post([this, number, stops] {
        coordinator_.OnSignal(number, stops);
        Advance();
      });
    });
    loop_.Post([this] { Tick(); });
    loop_.Run();
    const absl::Status status = conclude(coordinator_.outcome());
    console_.Drain(signals, status);
    return status;
  }

 private:
  void OnMessage(size_t host, const FromHost& message) {
    if (message.has_output()) return WriteOutput(host, message.output());
    if (message.body_case() == FromHost::BODY_NOT_SET) return;
    if (message.has_message()) return messages_.Add(host, message.message(), Now());
    coordinator_.OnMessage(host, message, Now());
    Advance();
  }

  void WriteOutput(size_t host, const Output& output) {
    ToHost answer;
    answer.mutable_taken()->set_stream(output.stream());
    answer.mutable_taken()->set_count(static_cast<uint32_t>(output.bytes().size()));
    console_.Write(host, output, [this, host, answer](bool is_written) mutable {
      const int error = errno;
      // The workers' next write then fails, as it does without --ssh.
      if (!is_written) answer.set_close_stdout(true);
      loop_.Post([this, host, answer, error] {
        if (answer.has_close_stdout() && !std::exchange(has_lost_stdout_, true) && error != EPIPE)
          PrintWarning("cannot pass on the workers' stdout: " + ErrnoText(error));
        connections_[host].Send(answer);
      });
    });
  }

  void Tick() {
    alarm_.Set(kTickInterval);
    for (Connection& connection : connections_) connection.Tick(kTickInterval);
    Advance();
    if (Now() - started_ < progress_time_ || coordinator_.preparing().empty()) return;
    progress_time_ *= 2;
    std::vector<std::string> names;
    for (const size_t host : coordinator_.preparing()) names.push_back(job_.logins[host]);
    PrintWaiting("logging in to " + FoldHosts(names) + ", and copying muster if it is not there");
  }

  void Advance() {
    for (const Coordinator::Action& action : coordinator_.Advance(Now()))
      std::visit([this](const auto& specific) { Perform(specific); }, action);
    for (const ConsoleMessage& message :
         messages_.TakeDue(coordinator_.running(), coordinator_.finished(), Now()))
      PrintMessage(message);
    if (coordinator_.is_done()) return loop_.Stop();
    // Opening a connection may fail at once, and so must not happen within another's handler.
    if (opened_ < connections_.size()) loop_.Post([this] { OpenMore(); });
  }

  void OpenMore() {
    const auto is_starting = [](const Connection& connection) { return connection.is_starting(); };
    while (opened_ < connections_.size() &&
           std::count_if(connections_.begin(), connections_.end(), is_starting) < kStartingMax)
      connections_[opened_++].Open();
  }

  void Perform(const Coordinator::Send& send) { connections_[send.host].Send(send.message); }
  void Perform(const Coordinator::Close& close) {
    connections_[close.host].Close();
    console_.End(close.host);
  }
  static void Perform(const Coordinator::Warn& warn) { PrintWarning(warn.text); }

  const Job& job_;
  // The console's threads post to the loop, so it is declared first and outlives them.
  EventLoop loop_;
  Alarm alarm_{loop_, [this] { Tick(); }};
  Console console_;
  Coordinator coordinator_{job_};
  MessageMerger messages_{job_.logins};
  ToHost prepare_;
  std::deque<Connection> connections_;
  size_t opened_ = 0;
  bool has_lost_stdout_ = false;
  const absl::Time started_ = Now();
  absl::Duration progress_time_ = kFirstProgressTime;
};

}  // namespace

absl::Status RunOnHosts(const Job& job, const Conclude& conclude) {
  for (const std::string& login : job.logins) MUSTER_RETURN_IF_ERROR(ValidateLogin(login));
  if (!FindOnPath("ssh"))
    return UsageError("--ssh needs the program `ssh`").Hint("install OpenSSH's client");
  MUSTER_ASSIGN_OR_RETURN(const Executable executable, Executable::Own());
  RaiseFileLimit();
  // Each launcher has its own limit for stopping, which ends sooner than this one.
  launcher::Signals signals(job.stop_signals, job.grace + 2 * launcher::kStopMargin);
  return LocalRuntime(job, executable).Run(signals, conclude);
}

}  // namespace muster::ssh
