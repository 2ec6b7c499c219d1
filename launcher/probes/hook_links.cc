#include "launcher/probes/hook_links.h"

#include <fcntl.h>
#include <sys/socket.h>
#include <sys/un.h>

#include <algorithm>
#include <array>

#include "absl/strings/str_cat.h"
#include "base/error.h"
#include "base/message_text.h"
#include "base/time.h"
#include "launcher/probes/python_files.h"
#include "launcher/process/python_folder.h"
#include "proto/messages.h"

namespace muster::launcher {
namespace {

constexpr size_t kHookLineBytesMax = size_t{1} << 20;
constexpr size_t kHookReasonBytesMax = 300;
// How many callers may have yet to say which rank they are, beyond one for each worker.
constexpr size_t kSpareCallers = 64;
// A worker may send this many StartUps, of this size.
constexpr size_t kStartUpsMax = 64;
constexpr size_t kStartUpBytesMax = 4096;

bool HasHungUp(const Fd& socket) {
  char byte = 0;
  return recv(socket.get(), &byte, 1, MSG_PEEK) >= 0 || errno != EAGAIN;
}

// Reads a bounded amount. Closes the socket at its end.
void ReceiveFrom(HookLinks::Hook& hook) {
  std::array<char, 4096> buffer{};
  while (hook.socket.valid() && hook.received.size() <= kHookLineBytesMax) {
    const ssize_t got = recv(hook.socket.get(), buffer.data(), buffer.size(), 0);
    if (got < 0 && errno == EAGAIN) return;
    if (got <= 0) return hook.socket.Close();
    hook.received.append(buffer.data(), static_cast<size_t>(got));
  }
}

std::optional<std::string> TakeLine(HookLinks::Hook& hook) {
  const size_t end = hook.received.find('\n');
  if (end == std::string::npos) return std::nullopt;
  std::string line = hook.received.substr(0, end);
  hook.received.erase(0, end + 1);
  return line;
}

}  // namespace

absl::Status HookLinks::Open() {
  MUSTER_RETURN_IF_ERROR(WritePythonFolder("muster-watch", kHookFiles, folder_));
  // The folder's own path may be too long for a socket's address.
  const Fd folder(open(folder_.c_str(), O_PATH | O_CLOEXEC));
  sockaddr_un address = {AF_UNIX, {}};
  absl::StrCat("/proc/self/fd/", folder.get(), "/socket")
      .copy(address.sun_path, sizeof address.sun_path - 1);
  Fd listener(socket(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0));
  if (bind(listener.get(), reinterpret_cast<sockaddr*>(&address), sizeof address) != 0 ||
      listen(listener.get(), SOMAXCONN) != 0) {
    return Failure(absl::StrCat("cannot write ", Quoted(folder_), ": ", ErrnoText(errno)));
  }
  listener_ = std::move(listener);
  return absl::OkStatus();
}

void HookLinks::AddDescriptors(std::vector<pollfd>& descriptors) const {
  descriptors.push_back({listener_.get(), POLLIN, 0});
  for (const std::vector<Hook>* list : {&callers_, &hooks_}) {
    for (const Hook& hook : *list) descriptors.push_back({hook.socket.get(), POLLIN, 0});
  }
}

void HookLinks::AcceptCalls() {
  for (size_t i = 0; listener_.valid() && i < hooks_.size() + kSpareCallers; ++i) {
    Hook caller;
    caller.socket = Fd(accept4(listener_.get(), nullptr, nullptr, SOCK_NONBLOCK | SOCK_CLOEXEC));
    // Any other error would repeat at once, for as long as the call waits.
    if (!caller.socket.valid()) return errno == EAGAIN ? void() : listener_.Close();
    // This pid is right even if the worker is in a container of its own.
    ucred peer{};
    socklen_t size = sizeof peer;
    getsockopt(caller.socket.get(), SOL_SOCKET, SO_PEERCRED, &peer, &size);
    caller.pid = peer.pid;
    if (callers_.size() == hooks_.size() + kSpareCallers) callers_.erase(callers_.begin());
    callers_.push_back(std::move(caller));
  }
}

bool HookLinks::Introduce(Hook& caller) {
  ReceiveFrom(caller);
  const std::optional<std::string> line = TakeLine(caller);
  if (!line) return !caller.socket.valid() || caller.received.size() > kHookLineBytesMax;
  watch::HookMessage message;
  if (!FromJson(*line, message)) return true;
  if (message.has_start_up()) AddStartUp(message.start_up(), std::move(caller.socket));
  if (!message.has_rank() || message.rank() - first_rank_ >= hooks_.size()) return true;
  // A helper process may make groups of its own, as one that saves checkpoints does.
  Hook& hook = hooks_[message.rank() - first_rank_];
  ReceiveFrom(hook);
  if (!hook.socket.valid()) hook = std::move(caller);
  return true;
}

void HookLinks::AddStartUp(watch::StartUp start_up, Fd socket) {
  if (start_up.worker() - first_rank_ >= starters_.size()) return;
  Starters& starters = starters_[start_up.worker() - first_rank_];
  if (starters.count == kStartUpsMax || start_up.ByteSizeLong() > kStartUpBytesMax) return;
  if (start_up.has_call()) {
    start_up.mutable_call()->set_follows_another(std::ranges::any_of(starters.sockets, HasHungUp));
    starters.sockets.push_back(std::move(socket));
  }
  ++starters.count;
  start_ups_.push_back(std::move(start_up));
}

std::vector<HookSteppedBack> HookLinks::Read() {
  AcceptCalls();
  std::erase_if(callers_, [this](Hook& caller) { return Introduce(caller); });
  std::vector<HookSteppedBack> stepped_back;
  for (int local_rank = 0; Hook & hook : hooks_) {
    ReceiveFrom(hook);
    std::optional<std::string> reason;
    for (std::optional<std::string> line; !reason && (line = TakeLine(hook));)
      reason = Handle(hook, *line);
    if (!reason && hook.received.size() > kHookLineBytesMax) reason = "its report is too long";
    if (!hook.socket.valid()) hook.unanswered = 0;
    if (reason) {
      hook.pid = std::exchange(hook, Hook()).pid;
      hook.has_stepped_back = true;
      stepped_back.push_back({local_rank, reason->substr(0, kHookReasonBytesMax)});
    }
    ++local_rank;
  }
  return stepped_back;
}

std::optional<std::string> HookLinks::Handle(Hook& hook, const std::string& line) {
  watch::HookMessage message;
  if (!FromJson(line, message)) return "its report cannot be read";
  if (message.has_stepped_back()) return message.stepped_back();
  // A hook speaks unasked only once, as its worker exits.
  const bool has_exited = hook.state && hook.state->exiting();
  if (has_exited || (hook.unanswered == 0 && !message.state().exiting()))
    return "it sent a report that was not asked for";
  hook.unanswered = std::max(hook.unanswered - 1, 0);
  hook.asked_at = Now();
  if (message.has_sample()) {
    hook.sample = message.sample();
    hook.sample_is_new = true;
    if (hook.state && hook.state->progress() != hook.sample->progress()) hook.state.reset();
  } else if (message.has_state()) {
    hook.state = std::move(*message.mutable_state());
    hook.state_at = Now();
  }
  return std::nullopt;
}

void HookLinks::Ask(Hook& hook, Request request) {
  if (!hook.socket.valid() || hook.unanswered > (request == Request::kState ? 1 : 0)) return;
  if (hook.unanswered++ == 0) hook.asked_at = Now();
  send(hook.socket.get(), &request, sizeof request, MSG_NOSIGNAL);
}

}  // namespace muster::launcher
