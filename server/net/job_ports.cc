#include "server/net/job_ports.h"

#include "absl/strings/str_cat.h"
#include "base/error.h"
#include "base/message_text.h"
#include "base/socket.h"
#include "base/stable_hash.h"
#include "base/time.h"

namespace muster::net {

JobPorts::JobPorts(EventLoop& loop, UnauthenticatedConnections& unauthenticated, const Ip& bind,
                   Range range, absl::Duration first_bytes_timeout, Hooks hooks)
    : loop_(loop),
      unauthenticated_(unauthenticated),
      bind_(bind),
      range_(range),
      first_bytes_timeout_(first_bytes_timeout),
      hooks_(std::move(hooks)) {}

void JobPorts::Reopen(const std::string& job, uint16_t number) {
  SocketResult socket = Listen(bind_, number);
  if (socket.error == 0) {
    Serve(job, std::move(socket.fd));
    return;
  }
  hooks_.warn(absl::StrCat("job ", Quoted(job), " has lost its port, ", number, ": ",
                           ErrnoText(socket.error), "; `muster env` gives it another"));
}

absl::StatusOr<uint16_t> JobPorts::Open(const std::string& job) {
  if (const auto it = ports_.find(job); it != ports_.end()) {
    it->second.last_used = Now();
    return it->second.number;
  }
  Fd socket = BindFree(job);
  for (std::optional<std::string> unused; !socket.valid() && (unused = LeastRecentlyUsed(false));) {
    ports_.erase(*unused);
    socket = BindFree(job);
  }
  if (!socket.valid() && ports_.size() < range_.jobs_max) socket = Listen(bind_, 0).fd;
  if (!socket.valid()) {
    Error error(absl::StatusCode::kResourceExhausted,
                "the store has no port for job " + Quoted(job));
    // The other job is named only in the log, because the caller's token may cover just its own
    // job.
    if (const std::optional<std::string> oldest = LeastRecentlyUsed(true)) {
      hooks_.warn(absl::StrCat("the job ports have run out; job ", Quoted(*oldest),
                               " has left its own unused for longest"));
    }
    return error
        .Note(absl::StrCat(Count(ports_.size(), "other job"),
                           " may still use theirs; the store's log names the oldest"))
        .Hint(
            "`muster reset` a job that is over, widen `muster serve --job-ports`, or use "
            "`muster://`, which needs no port of its own");
  }
  return Serve(job, std::move(socket));
}

uint16_t JobPorts::Serve(const std::string& job, Fd socket) {
  const uint16_t number = LocalPort(socket.get());
  const auto route = [this, job](Protocol protocol, Fd accepted, const SocketAddress& peer) {
    ports_.at(job).last_used = Now();
    hooks_.route(job, protocol, std::move(accepted), peer);
  };
  ports_[job] = {number, Now(),
                 std::make_unique<Listener>(loop_, unauthenticated_, std::move(socket),
                                            first_bytes_timeout_, route, hooks_.warn)};
  return number;
}

Fd JobPorts::BindFree(const std::string& job) const {
  if (range_.first == 0 || range_.first > range_.last) return {};
  // The search starts at a port derived from the job's name. So a store that restarts without its
  // state usually gives a job the same port again, and a shell that still has the old port in its
  // environment seldom reaches another job.
  const uint32_t count = static_cast<uint32_t>(range_.last - range_.first) + 1;
  const uint32_t start = HashOfName(job, count);
  for (uint32_t i = 0; i < count; ++i) {
    SocketResult socket = Listen(bind_, static_cast<uint16_t>(range_.first + (start + i) % count));
    if (socket.error == 0) return std::move(socket.fd);
  }
  return {};
}

std::optional<std::string> JobPorts::LeastRecentlyUsed(bool in_use) const {
  auto oldest = ports_.end();
  for (auto it = ports_.begin(); it != ports_.end(); ++it) {
    if (hooks_.in_use(it->first) != in_use) continue;
    if (oldest == ports_.end() || it->second.last_used < oldest->second.last_used) oldest = it;
  }
  return oldest == ports_.end() ? std::nullopt : std::optional(oldest->first);
}

}  // namespace muster::net
