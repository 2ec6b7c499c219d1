#include "ssh/connection.h"

#include <fcntl.h>
#include <sys/socket.h>
#include <unistd.h>

#include <array>
#include <cerrno>

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "base/message_text.h"
#include "base/time.h"
#include "ssh/relay.h"

namespace muster::ssh {
namespace {

// A login that has lasted this long is probably to a host that is down, and holds up no others.
constexpr absl::Duration kUsualLoginTime = absl::Seconds(3);
// How long the script may take to look for the executable, or to take the next piece of a copy.
constexpr absl::Duration kScriptStepTime = absl::Minutes(2);
// How long ssh may take to exit, and to give its reason, once its stdout has ended.
constexpr absl::Duration kSshExitTime = absl::Seconds(1);
constexpr size_t kStderrTailBytes = 4096;
constexpr size_t kReasonLinesMax = 3;
constexpr absl::Duration kSshVersionTime = absl::Seconds(10);

// Returns the options that undo settings under which ssh would not carry a command's stdin. They
// came with OpenSSH 8.7, and an older ssh refuses them. IgnoreUnknown would replace the user's own.
std::vector<std::string> FindSessionOptions() {
  std::vector<std::string> options = {"-oStdinNull=no", "-oForkAfterAuthentication=no",
                                      "-oSessionType=default"};
  const Fd null(open("/dev/null", O_RDWR | O_CLOEXEC));
  ChildOptions trial = {{"ssh"}, {}, {{STDIN_FILENO, null.get()}, {STDERR_FILENO, null.get()}}};
  trial.arguments.insert(trial.arguments.end(), options.begin(), options.end());
  trial.arguments.emplace_back("-V");
  absl::StatusOr<Child> ssh = Child::Start(trial);
  if (!ssh.ok() || ssh->Wait(Now() + kSshVersionTime) != 0) options.clear();
  return options;
}

}  // namespace

Connection::Connection(EventLoop& loop, std::string login, const Executable& executable,
                       Limits limits, Handlers handlers)
    : loop_(loop),
      login_(std::move(login)),
      executable_(executable),
      limits_(limits),
      handlers_(std::move(handlers)) {}

void Connection::Open() {
  if (phase_ != Phase::kUnopened) return;
  phase_ = Phase::kLoggingIn;
  if (const absl::Status started = StartSsh(); !started.ok()) Lose(Error(started));
}

absl::Status Connection::StartSsh() {
  std::array<int, 2> ends{};
  if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends.data()) != 0)
    return Failure("cannot start `ssh`: " + ErrnoText(errno));
  socket_ = Fd(ends[0]);
  const Fd far_end(ends[1]);
  MUSTER_ASSIGN_OR_RETURN(Pipe errors, Pipe::Open());
  static const std::vector<std::string> session_options = FindSessionOptions();
  std::vector<std::string> command = LoginCommand(login_, executable_);
  command.insert(command.begin() + 1, session_options.begin(), session_options.end());
  // BatchMode does not reach the ssh that ProxyJump starts. That one cannot prompt either, since a
  // Child has no terminal, and these variables keep it from opening a window.
  MUSTER_ASSIGN_OR_RETURN(
      Child ssh, Child::Start({command,
                               {{"SSH_ASKPASS_REQUIRE", "never"}, {"DISPLAY", std::nullopt}},
                               {{STDIN_FILENO, far_end.get()},
                                {STDOUT_FILENO, far_end.get()},
                                {STDERR_FILENO, errors.write.get()}}}));
  ssh_.emplace(std::move(ssh));
  stderr_ = std::move(errors.read);
  fcntl(stderr_.get(), F_SETFL, O_NONBLOCK);
  stderr_watch_.emplace(loop_, stderr_.get(), Watch::For::kReading, [this] { ReadStderr(); });
  channel_.emplace(
      loop_, socket_.get(), socket_.get(), [this](absl::string_view line) { OnLine(line); },
      [this] { OnEnd(); });
  return absl::OkStatus();
}

void Connection::Send(const ToHost& message) {
  if (phase_ == Phase::kOpen) channel_->Send(message);
}

void Connection::Close() {
  phase_ = Phase::kClosed;
  if (channel_) channel_->Close();
  stderr_watch_.reset();
  // With a shared connection, the master process holds the other end, and learns of the end by
  // this.
  shutdown(socket_.get(), SHUT_RDWR);
  ssh_.reset();
}

void Connection::Tick(absl::Duration interval) {
  if (phase_ == Phase::kUnopened || phase_ == Phase::kClosed) return;
  const bool has_written =
      std::exchange(written_at_last_tick_, channel_->written()) != channel_->written();
  silent_for_ = phase_ == Phase::kCopying && has_written ? interval : silent_for_ + interval;
  const absl::Duration limit = phase_ == Phase::kLoggingIn ? limits_.login
                               : phase_ == Phase::kOpen    ? limits_.silence
                                                           : kScriptStepTime;
  if (silent_for_ > limit && phase_ == Phase::kLoggingIn) {
    return Lose(Failure("ssh got no answer in " + DescribeDuration(limit))
                    .Hint("the host may be down or behind a firewall, or its shell's start-up "
                          "files may never get to the command; --timeout waits longer"));
  }
  if (silent_for_ > limit)
    return Lose(Failure("the ssh connection was silent for " + DescribeDuration(limit)));
  since_heartbeat_ += interval;
  if (since_heartbeat_ < limits_.silence / kHeartbeatsPerSilenceLimit) return;
  since_heartbeat_ = absl::ZeroDuration();
  Send({});
}

bool Connection::is_starting() const {
  return phase_ == Phase::kCopying ||
         ((phase_ == Phase::kLoggingIn || phase_ == Phase::kInScript) &&
          silent_for_ < kUsualLoginTime);
}

void Connection::OnLine(absl::string_view line) {
  silent_for_ = absl::ZeroDuration();
  FromHost message;
  const bool is_message = DecodeMessage(line, message);
  if (is_message && phase_ == Phase::kOpen) return handlers_.on_message(message);
  // Banners and the like are not the reason for any later failure.
  stderr_tail_.clear();
  if (is_message) {
    phase_ = Phase::kOpen;
    handlers_.on_open();
  } else if (line == kLoggedInLine) {
    phase_ = Phase::kInScript;
  } else if (line == kWantsCopyLine) {
    phase_ = Phase::kCopying;
    channel_->SendBytes(executable_.bytes);
  } else {
    Close();
    handlers_.on_lost(ExplainScriptFailure(line, executable_));
  }
}

void Connection::OnEnd() {
  const std::optional<int> status = ssh_->Wait(Now() + kSshExitTime);
  while (ReadStderr()) {
  }
  Error error = phase_ == Phase::kLoggingIn
                    ? Failure("ssh could not log in")
                          .Hint("`ssh HOST true` must work without asking for anything")
                    : Failure("the ssh connection was lost");
  if (status && stderr_tail_.empty()) error.Note("ssh " + DescribeExit(*status));
  Lose(error);
}

bool Connection::ReadStderr() {
  std::array<char, kStderrTailBytes> buffer{};
  const ssize_t got = read(stderr_.get(), buffer.data(), buffer.size());
  if (got == 0) stderr_watch_.reset();
  if (got <= 0) return false;
  stderr_tail_.append(buffer.data(), static_cast<size_t>(got));
  stderr_tail_.erase(0, stderr_tail_.size() - std::min(stderr_tail_.size(), kStderrTailBytes));
  return static_cast<size_t>(got) == buffer.size();
}

void Connection::Lose(Error error) {
  const std::vector<absl::string_view> lines =
      absl::StrSplit(stderr_tail_, '\n', absl::SkipWhitespace());
  for (size_t i = lines.size() - std::min(lines.size(), kReasonLinesMax); i < lines.size(); ++i)
    error.Note(Printable(absl::StripAsciiWhitespace(lines[i])));
  Close();
  handlers_.on_lost(error);
}

}  // namespace muster::ssh
