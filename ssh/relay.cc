#include "ssh/relay.h"

#include <fcntl.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include <cerrno>
#include <map>

#include "base/error.h"
#include "base/file_io.h"
#include "base/limits.h"
#include "base/system/child_process.h"
#include "base/time.h"
#include "launcher/process/signals.h"
#include "launcher/process/task_thread.h"
#include "ssh/channel.h"
#include "ssh/environment.h"
#include "ssh/file_marker.h"
#include "ssh/reachability.h"
#include "ssh/task.h"

namespace muster::ssh {
namespace {

// The most output of one stream that may be on its way. Beyond that the task waits, as it would for
// a slow console, while heartbeats, signals and results still pass.
constexpr size_t kOutputWindowBytes = size_t{256} << 10;
constexpr size_t kOutputChunkBytes = size_t{64} << 10;
// How long the task may take to exit once it has closed its pipe.
constexpr absl::Duration kTaskExitTime = absl::Milliseconds(500);

class Relay {
 public:
  explicit Relay(launcher::Signals& signals) : signals_(signals) {}

  void Run() {
    // When the host shuts down, the workers get the same time to save as without a relay.
    const launcher::Signals::Scope scope(signals_, [this](int /*number*/, bool stops) {
      if (stops) loop_.Post([this] { task_ ? StopTask() : Disconnect(); });
    });
    connection_.Send(FromHost());
    alarm_.Set(interval());
    loop_.Run();
  }

 private:
  // The task's stdout or stderr.
  struct Stream {
    Fd source;
    std::optional<Watch> watch;
    size_t bytes_on_their_way = 0;
  };

  absl::Duration interval() const { return silence_limit_ / kHeartbeatsPerSilenceLimit; }

  void OnLine(absl::string_view line) {
    ToHost message;
    if (!DecodeMessage(line, message)) return Disconnect();
    silent_ticks_ = 0;
    if (message.has_prepare()) EndIfFailed(PrepareHost(message.prepare()));
    if (message.has_start()) EndIfFailed(StartTask(message.start()));
    if (message.has_signal() && task_) task_->Signal(message.signal());
    if (message.has_close_stdout()) streams_.erase(STDOUT_FILENO);
    if (message.has_taken() && streams_.contains(message.taken().stream())) {
      Stream& stream = streams_.at(message.taken().stream());
      stream.bytes_on_their_way -= message.taken().count();
      stream.watch->SetEnabled(stream.bytes_on_their_way < kOutputWindowBytes);
    }
    if (!message.has_probe()) return;
    probe_thread_.Post([this, target = message.probe(), file = prepare_.rendezvous_file()] {
      FromHost answer;
      if (file.empty()) {
        *answer.mutable_probed() = Probe(target);
      } else {
        answer.mutable_probed()->set_lacks_marker(!SeesMarker(file, target.greeting()));
      }
      loop_.Post([this, answer] { connection_.Send(answer); });
    });
  }

  absl::Status PrepareHost(const Prepare& prepare) {
    prepare_ = prepare;
    silence_limit_ = absl::Milliseconds(prepare.silence_limit_ms());
    alarm_.Set(interval());
    MUSTER_RETURN_IF_ERROR(AdoptEnvironment(prepare));
    MUSTER_ASSIGN_OR_RETURN(target_, ProbeTarget::Open(loop_));
    FromHost message;
    *message.mutable_ready() = target_->description();
    if (!prepare.rendezvous_file().empty()) {
      marker_.emplace(prepare.rendezvous_file(), message.ready().greeting());
      message.mutable_ready()->set_has_marker(marker_->exists());
    }
    connection_.Send(message);
    return absl::OkStatus();
  }

  absl::Status StartTask(const Placement& placement) {
    target_->StopAnswering();
    marker_.reset();
    MUSTER_ASSIGN_OR_RETURN(Pipe orders, Pipe::Open());
    MUSTER_ASSIGN_OR_RETURN(Pipe messages, Pipe::Open());
    MUSTER_ASSIGN_OR_RETURN(Pipe out, Pipe::Open());
    MUSTER_ASSIGN_OR_RETURN(Pipe err, Pipe::Open());
    ChildOptions options = {{OwnExecutable(), kTaskCommand}};
    options.arguments.insert(options.arguments.end(), prepare_.words().begin(),
                             prepare_.words().end());
    options.descriptors = {{STDIN_FILENO, null_.get()},
                           {STDOUT_FILENO, out.write.get()},
                           {STDERR_FILENO, (prepare_.has_one_console() ? out : err).write.get()},
                           {kPlacementFd, orders.read.get()},
                           {kToRelayFd, messages.write.get()}};
    MUSTER_ASSIGN_OR_RETURN(Child task, Child::Start(options));
    task_.emplace(std::move(task));
    orders.read.Close();
    WriteAll(orders.write.get(), placement.SerializeAsString());
    AddStream(STDOUT_FILENO, std::move(out.read));
    AddStream(STDERR_FILENO, std::move(err.read));
    task_pipe_ = std::move(messages.read);
    from_task_.emplace(
        loop_, task_pipe_.get(), -1, [this](absl::string_view line) { OnTaskLine(line); },
        [this] { loop_.Post([this] { ReapTask(Now() + kTaskExitTime); }); });
    return absl::OkStatus();
  }

  void AddStream(int number, Fd source) {
    Stream& stream = streams_[number];
    stream.source = std::move(source);
    fcntl(stream.source.get(), F_SETFL, O_NONBLOCK);
    stream.watch.emplace(loop_, stream.source.get(), Watch::For::kReading, [this, number] {
      if (!ForwardOutput(number, kOutputChunkBytes)) streams_.erase(number);
      ExitIfDone();
    });
  }

  // Returns false if the stream has ended.
  bool ForwardOutput(int number, size_t bytes_max) {
    Stream& stream = streams_.at(number);
    std::string bytes(bytes_max, '\0');
    const ssize_t got = read(stream.source.get(), bytes.data(), bytes.size());
    if (got <= 0) return got < 0 && errno == EAGAIN;
    if (!is_connected_ || has_ended_) return true;
    bytes.resize(static_cast<size_t>(got));
    stream.bytes_on_their_way += bytes.size();
    stream.watch->SetEnabled(stream.bytes_on_their_way < kOutputWindowBytes);
    FromHost message;
    message.mutable_output()->set_stream(number);
    message.mutable_output()->set_bytes(std::move(bytes));
    connection_.Send(message);
    return true;
  }

  void OnTaskLine(absl::string_view line) {
    FromHost message;
    task_silent_for_ = absl::ZeroDuration();
    if (!DecodeMessage(line, message) || has_ended_) return;
    if (message.body_case() == FromHost::BODY_NOT_SET) return;
    has_result_ = has_result_ || message.has_result();
    connection_.Send(message);
  }

  void ReapTask(absl::Time deadline) {
    const std::optional<int> status = task_ ? task_->Wait(deadline) : std::nullopt;
    if (!status) return;
    task_.reset();
    from_task_->ReadAvailable();
    for (const auto& [number, stream] : streams_) {
      int unread = 0;
      ioctl(stream.source.get(), FIONREAD, &unread);
      if (unread > 0) ForwardOutput(number, static_cast<size_t>(unread));
    }
    End(has_result_ ? absl::OkStatus() : Failure("its muster process " + DescribeExit(*status)));
    ExitIfDone();
  }

  void StopTask() {
    if (!task_ || kill_at_ != absl::InfiniteFuture()) return;
    task_->Signal(SIGTERM);
    kill_at_ = Now() + absl::Milliseconds(prepare_.stop_time_ms());
  }

  // By then the other nodes have given this one up, and its workers have had their time to stop.
  void KillTaskIfFrozen() {
    if (!task_) return;
    task_silent_for_ += interval();
    const absl::Duration limit = silence_limit_ + absl::Milliseconds(prepare_.stop_time_ms());
    if (task_silent_for_ <= limit) return;
    task_->Signal(SIGKILL);
    End(Failure("its muster process was frozen for " + DescribeDuration(limit) +
                ", and was killed"));
  }

  void Tick() {
    alarm_.Set(interval());
    ReapTask(Now());
    KillTaskIfFrozen();
    if (task_ && Now() >= kill_at_) task_->Signal(SIGKILL);
    if (!is_connected_) return;
    if (++silent_ticks_ <= kHeartbeatsPerSilenceLimit) return connection_.Send(FromHost());
    End(Failure("it heard nothing from this command for " + DescribeDuration(silence_limit_))
            .Hint("a command with --ssh must not be suspended, nor its machine go to sleep"));
    Disconnect();
  }

  void EndIfFailed(const absl::Status& status) {
    if (!status.ok()) End(status);
  }

  // Sends the last message. The local machine then closes the connection.
  void End(const absl::Status& status) {
    if (std::exchange(has_ended_, true)) return;
    FromHost message;
    *message.mutable_ended() = ToFault(status);
    connection_.Send(message);
  }

  void Disconnect() {
    is_connected_ = false;
    connection_.Close();
    for (const int fd : {STDIN_FILENO, STDOUT_FILENO, STDERR_FILENO}) dup2(null_.get(), fd);
    for (auto& [number, stream] : streams_) stream.watch->SetEnabled(true);
    StopTask();
    ExitIfDone();
  }

  // A job that succeeds may leave processes running, such as an upload. The relay goes on reading
  // their output, since a closed pipe would kill them.
  void ExitIfDone() {
    if (!is_connected_ && !task_ && streams_.empty()) loop_.Stop();
  }

  launcher::Signals& signals_;
  const Fd null_{open("/dev/null", O_RDWR | O_CLOEXEC)};
  EventLoop loop_;
  Alarm alarm_{loop_, [this] { Tick(); }};
  Channel connection_{loop_, STDIN_FILENO, STDOUT_FILENO,
                      [this](absl::string_view line) { OnLine(line); }, [this] { Disconnect(); }};
  bool is_connected_ = true;
  bool has_ended_ = false;
  absl::Duration silence_limit_ = kSilenceLimit;
  // Silence is counted in ticks, so that a pause of this host is not taken for it.
  int silent_ticks_ = 0;
  Prepare prepare_;
  std::unique_ptr<ProbeTarget> target_;
  std::optional<FileMarker> marker_;
  // Unset before the task starts, and after it has exited.
  std::optional<Child> task_;
  absl::Time kill_at_ = absl::InfiniteFuture();
  absl::Duration task_silent_for_;
  Fd task_pipe_;
  std::optional<Channel> from_task_;
  bool has_result_ = false;
  std::map<int, Stream> streams_;
  launcher::TaskThread probe_thread_;
};

}  // namespace

int RunRelay() {
  launcher::Signals signals({SIGTERM, SIGINT, SIGHUP}, absl::InfiniteDuration());
  Relay(signals).Run();
  return 0;
}

}  // namespace muster::ssh
