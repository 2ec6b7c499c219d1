#include "launcher/preload/fork_server.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <cstring>
#include <filesystem>

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "absl/time/clock.h"
#include "base/environment_variables.h"
#include "base/error.h"
#include "base/file_io.h"
#include "base/time.h"
#include "launcher/preload/getenv_log_bytes.h"
#include "launcher/preload/python_files.h"
#include "launcher/probes/python_files.h"
#include "launcher/process/descendant_processes.h"
#include "launcher/process/python_folder.h"
#include "proto/messages.h"

namespace muster::launcher {
namespace {

// These three are as in python/fork_server/_muster_preload/launcher.py.
constexpr int kServersSocketFd = 3;
constexpr int kServersKillPipeFd = 4;
constexpr ptrdiff_t kCommandPacketBytes = 32768;
constexpr size_t kServerReplyBytesMax = size_t{128} << 10;
constexpr absl::Duration kServerSendTime = absl::Seconds(1);
constexpr absl::Duration kServerExitTime = absl::Seconds(1);

bool SendDescriptor(int socket, int label, int fd) {
  std::string text = absl::StrCat(label);
  iovec part = {text.data(), text.size()};
  alignas(cmsghdr) std::array<char, CMSG_SPACE(sizeof fd)> control{};
  const msghdr message = {nullptr, 0, &part, 1, control.data(), control.size(), 0};
  cmsghdr* const rights = CMSG_FIRSTHDR(&message);
  *rights = {CMSG_LEN(sizeof fd), SOL_SOCKET, SCM_RIGHTS};
  std::memcpy(CMSG_DATA(rights), &fd, sizeof fd);
  return sendmsg(socket, &message, MSG_NOSIGNAL) > 0;
}

}  // namespace

std::string JoinWords(const std::vector<std::string>& words) {
  std::string joined;
  for (const std::string& word : words) joined.append(word).push_back(0);
  return joined;
}

std::string PathOfDescriptor(int fd) { return absl::StrCat("/proc/", getpid(), "/fd/", fd); }

absl::StatusOr<std::unique_ptr<ForkServer>> ForkServer::Start(ChildOptions worker) {
  // The server's later processes, and the keepers that it forks, become children of this process.
  prctl(PR_SET_CHILD_SUBREAPER, 1);
  std::unique_ptr<ForkServer> server(new ForkServer);
  // The server compiles the hook for its workers. Its own sitecustomize.py replaces the hook's.
  std::vector files(kHookFiles.begin(), kHookFiles.end());
  files.insert(files.end(), kForkServerFiles.begin(), kForkServerFiles.end());
  MUSTER_RETURN_IF_ERROR(WritePythonFolder("muster-preload", files, server->folder_));
  MUSTER_ASSIGN_OR_RETURN(server->kill_pipe_, Pipe::Open());
  // Python asks once whether its stdout can seek, so that must be a pipe, as a worker's is.
  MUSTER_ASSIGN_OR_RETURN(Pipe output, Pipe::Open());
  server->output_ = std::move(output.read);
  fcntl(server->output_.get(), F_SETFL, O_NONBLOCK);
  std::array<int, 2> ends = {-1, -1};
  socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends.data());
  server->socket_ = Fd(ends[0]);
  const Fd servers_end(ends[1]);
  // TMPDIR may not allow a library to be loaded from it.
  server->library_ = Fd(memfd_create("muster-getenv-log", MFD_CLOEXEC));
  if (!servers_end.valid() || !WriteAll(server->library_.get(), GetenvLogBytes()))
    return Failure(ErrnoText(errno));
  const timeval timeout = absl::ToTimeval(kServerSendTime);
  setsockopt(server->socket(), SOL_SOCKET, SO_SNDTIMEO, &timeout, sizeof timeout);

  const std::string& folder = server->folder_;
  const std::optional<std::string> path = Env("PYTHONPATH");
  worker.environment["PYTHONPATH"] = folder + (path ? ":" + *path : "");
  worker.environment["MUSTER_FORK_SERVER"] = std::nullopt;
  const std::string python = worker.arguments.front();
  worker.arguments.insert(worker.arguments.begin(), {python, folder + "/start.py", folder,
                                                     PathOfDescriptor(server->library_.get())});
  worker.descriptors = {{STDOUT_FILENO, output.write.get()},
                        {STDERR_FILENO, output.write.get()},
                        {kServersSocketFd, servers_end.get()},
                        {kServersKillPipeFd, server->kill_pipe_.read.get()}};
  MUSTER_ASSIGN_OR_RETURN(Child child, Child::Start(worker));
  server->group_ = child.Release();
  KillGroupWhenClosed(server->kill_pipe_, server->group_);
  return server;
}

bool ForkServer::Send(const preload::Command& command,
                      const std::map<int, int>& descriptors) const {
  for (const auto& [number, fd] : descriptors) {
    if (!SendDescriptor(socket(), number, fd)) return false;
  }
  const std::string text = ToJson(command) + "\n";
  for (const absl::string_view packet : absl::StrSplit(text, absl::ByLength(kCommandPacketBytes))) {
    if (send(socket(), packet.data(), packet.size(), MSG_NOSIGNAL) < 0) return false;
  }
  return true;
}

std::optional<preload::Reply> ForkServer::Receive() {
  Reap();
  std::string packet(kServerReplyBytesMax, 0);
  const ssize_t got = recv(socket(), packet.data(), packet.size(), MSG_DONTWAIT);
  if (got < 0 && errno == EAGAIN) return std::nullopt;
  packet.resize(static_cast<size_t>(std::max<ssize_t>(got, 0)));
  preload::Reply reply;
  has_ended_ = got <= 0 || !FromJson(packet, reply);
  if (has_ended_) return std::nullopt;
  if (reply.started()) RemoveFolder();
  return reply;
}

std::string ForkServer::LastWords() const {
  std::string text(kServerReplyBytesMax, 0);
  const ssize_t got = read(output_.get(), text.data(), text.size());
  text.resize(static_cast<size_t>(std::max<ssize_t>(got, 0)));
  absl::StripTrailingAsciiWhitespace(&text);
  return text.substr(text.rfind('\n') + 1);
}

void ForkServer::Kill() {
  kill_pipe_.write.Close();
  RemoveFolder();
  for (const absl::Time end = Now() + kServerExitTime; Reap(), group_ != 0 && Now() < end;)
    absl::SleepFor(absl::Milliseconds(1));
  group_ = 0;
}

void ForkServer::RemoveFolder() {
  std::error_code ignored;
  if (!folder_.empty()) std::filesystem::remove_all(std::exchange(folder_, ""), ignored);
}

void ForkServer::Reap() {
  pid_t pid = 0;
  while (group_ != 0 && (pid = waitpid(-group_, nullptr, WNOHANG)) > 0) {
  }
  if (pid < 0) group_ = 0;
}

}  // namespace muster::launcher
