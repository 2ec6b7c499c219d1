#include "launcher/process/worker_logs.h"

#include <fcntl.h>
#include <sys/ioctl.h>
#include <sys/stat.h>
#include <termios.h>
#include <unistd.h>

#include <algorithm>

#include "absl/strings/str_cat.h"
#include "base/console.h"
#include "base/environment_variables.h"
#include "base/error.h"
#include "base/file_io.h"
#include "base/message_text.h"
#include "base/random.h"
#include "base/this_host.h"
#include "launcher/process/shared_console.h"
#include "launcher/process/worker_command.h"

namespace muster::launcher {
namespace {

namespace fs = std::filesystem;

absl::Status CannotMake(const fs::path& folder, int error) {
  return UsageError(absl::StrCat("cannot make the log folder ", Quoted(folder.string()), ": ",
                                 ErrnoText(error)))
      .Hint("name another with --log-dir, or /dev/null for none");
}

absl::Status MakeFolder(const fs::path& path) {
  std::error_code error;
  fs::create_directories(path, error);
  return error ? CannotMake(path, error.value()) : absl::OkStatus();
}

// Makes a new folder that no other user can enter, even for a moment.
absl::Status MakePrivateFolder(const fs::path& path) {
  MUSTER_RETURN_IF_ERROR(MakeFolder(path.parent_path()));
  return mkdir(path.c_str(), S_IRWXU) == 0 ? absl::OkStatus() : CannotMake(path, errno);
}

absl::StatusOr<Fd> OpenLog(const fs::path& path) {
  Fd file(open(path.c_str(), O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0666));
  if (file.valid()) return file;
  return Failure(absl::StrCat("cannot write ", Quoted(path.string()), ": ", ErrnoText(errno)));
}

// Opens a pseudo-terminal of the same size as `console` if that is a terminal, so that progress
// bars draw as usual. Otherwise it opens a pipe.
absl::StatusOr<Pipe> OpenPipeOrTerminal(int console) {
  winsize size{};
  if (console < 0 || ioctl(console, TIOCGWINSZ, &size) != 0) return Pipe::Open();
  constexpr int kFlags = O_RDWR | O_NOCTTY | O_CLOEXEC;
  Fd launcher_end(posix_openpt(kFlags));
  Fd worker_end(unlockpt(launcher_end.get()) == 0 ? ioctl(launcher_end.get(), TIOCGPTPEER, kFlags)
                                                  : -1);
  termios mode{};
  if (tcgetattr(worker_end.get(), &mode) != 0) return Pipe::Open();
  cfmakeraw(&mode);
  tcsetattr(worker_end.get(), TCSANOW, &mode);
  ioctl(worker_end.get(), TIOCSWINSZ, &size);
  return Pipe{std::move(launcher_end), std::move(worker_end)};
}

}  // namespace

WorkerLogs::~WorkerLogs() {
  std::error_code error;
  if (temporary_.empty()) return;
  for (fs::recursive_directory_iterator it(temporary_, error), end; !error && it != end;
       it.increment(error)) {
    if (it->is_directory(error)) continue;
    PrintInfo("the workers' logs are in " + Printable(folder_.string()));
    return;
  }
  fs::remove_all(temporary_, error);
}

absl::Status WorkerLogs::Prepare(const std::string& id) {
  fs::path root = options_.logs.folder;
  if (root == "/dev/null") return absl::OkStatus();
  if (root.empty()) {
    const std::string name = "torchelastic_" + RandomHex(12);
    root = fs::path(Env("TMPDIR").value_or("/tmp")) / name;
    // As under torchrun, a TMPDIR that belongs to another machine does not stop the job.
    if (!MakePrivateFolder(root).ok()) {
      root = fs::path("/tmp") / name;
      MUSTER_RETURN_IF_ERROR(MakePrivateFolder(root));
    }
    temporary_ = root;
  }
  std::string job = id.substr(0, 200);
  std::replace(job.begin(), job.end(), '/', '_');
  std::error_code ignored;
  folder_ = fs::absolute(root, ignored) / absl::StrCat(job, "_", RandomHex(8));
  MUSTER_RETURN_IF_ERROR(MakePrivateFolder(folder_));
  const absl::Status has_room = CheckRoom();
  if (!has_room.ok()) fs::remove(folder_, ignored);
  return has_room;
}

absl::Status WorkerLogs::CheckRoom() const {
  const fs::path trial = folder_ / "trial";
  const auto try_to_write = [&]() -> absl::Status {
    for (int local_rank = 0; local_rank < options_.workers; ++local_rank) {
      const fs::path folder = trial / absl::StrCat(local_rank);
      MUSTER_RETURN_IF_ERROR(MakeFolder(folder));
      for (const int stream : {StreamChoice::kStdout, StreamChoice::kStderr}) {
        const LogOptions& logs = options_.logs;
        if (!logs.tee.Has(local_rank, stream) && !logs.redirects.Has(local_rank, stream)) continue;
        MUSTER_ASSIGN_OR_RETURN(const Fd file, OpenLog(folder / absl::StrCat(stream)));
        if (!WriteAll(file.get(), "\n")) return CannotMake(folder, errno);
      }
    }
    return absl::OkStatus();
  };
  const absl::Status written = try_to_write();
  std::error_code ignored;
  fs::remove_all(trial, ignored);
  if (written.ok()) return written;
  return UsageError(
             absl::StrCat("there is no room for logs in ", Quoted(folder_.parent_path().string())))
      .Note(Error(written).headline())
      .Hint("free some space, or name another folder with --log-dir, or /dev/null for none");
}

absl::StatusOr<WorkerStdio> WorkerLogs::OpenStdio(int first_rank) {
  const fs::path attempt =
      folder_.empty() ? folder_ : folder_ / absl::StrCat("attempt_", attempts_++);
  WorkerStdio stdio;
  for (int local_rank = 0; local_rank < options_.workers; ++local_rank) {
    WorkerStdio::Worker worker;
    if (!attempt.empty()) {
      MUSTER_RETURN_IF_ERROR(MakeFolder(attempt / absl::StrCat(local_rank)));
      worker.error_file = attempt / absl::StrCat(local_rank) / "error.json";
    }
    const int rank = first_rank + local_rank;
    MUSTER_ASSIGN_OR_RETURN(worker.out,
                            OpenStream(local_rank, rank, StreamChoice::kStdout, attempt, stdio));
    worker.stdout_route = stdio.routes.size() - 1;
    if (HasOneDestination(local_rank)) {
      // Only a shared pipe keeps the order between the two.
      worker.err = Fd(fcntl(worker.out.get(), F_DUPFD_CLOEXEC, 0));
      if (!worker.err.valid()) return Failure("cannot open a worker's stderr: " + ErrnoText(errno));
    } else {
      MUSTER_ASSIGN_OR_RETURN(worker.err,
                              OpenStream(local_rank, rank, StreamChoice::kStderr, attempt, stdio));
    }
    worker.stderr_route = stdio.routes.size() - 1;
    stdio.workers.push_back(std::move(worker));
  }
  return stdio;
}

bool WorkerLogs::HasOneDestination(int local_rank) const {
  constexpr int kEither = StreamChoice::kStdout | StreamChoice::kStderr;
  const LogOptions& logs = options_.logs;
  return !logs.tee.Has(local_rank, kEither) && !logs.redirects.Has(local_rank, kEither) &&
         (logs.shown.empty() || logs.shown.contains(local_rank)) && HasOneConsole();
}

absl::StatusOr<Fd> WorkerLogs::OpenStream(int local_rank, int rank, int stream,
                                          const fs::path& attempt, WorkerStdio& stdio) const {
  const LogOptions& logs = options_.logs;
  const bool is_stdout = stream == StreamChoice::kStdout;
  const std::string name = is_stdout ? "stdout.log" : "stderr.log";
  const bool teed = logs.tee.Has(local_rank, stream);
  const bool redirected = !teed && logs.redirects.Has(local_rank, stream);
  const bool shown = !redirected && (logs.shown.empty() || logs.shown.contains(local_rank));

  OutputRoute route;
  if (shown) route.console = is_stdout ? STDOUT_FILENO : STDERR_FILENO;
  if ((teed || redirected) && !attempt.empty()) {
    MUSTER_ASSIGN_OR_RETURN(route.file, OpenLog(attempt / absl::StrCat(local_rank) / name));
  }
  if (teed) {
    route.prefix = Substitute(logs.prefix, {{"role_name", options_.role},
                                            {"local_rank", absl::StrCat(local_rank)},
                                            {"rank", absl::StrCat(rank)},
                                            {"hostname", HostName()}});
  }
  if (const auto filters = logs.filters.find(stream);
      teed && shown && !attempt.empty() && filters != logs.filters.end()) {
    route.filters = filters->second;
    MUSTER_ASSIGN_OR_RETURN(route.filtered, OpenLog(attempt / ("filtered_" + name)));
  }
  MUSTER_ASSIGN_OR_RETURN(Pipe pipe, OpenPipeOrTerminal(teed ? -1 : route.console));
  route.source = std::move(pipe.read);
  stdio.routes.push_back(std::move(route));
  return std::move(pipe.write);
}

}  // namespace muster::launcher
