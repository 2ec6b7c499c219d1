#include "server/net/job_ports.h"

#include "absl/strings/str_cat.h"
#include "base/error.h"
#include "base/limits.h"
#include "base/socket.h"
#include "base/text.h"
#include "base/time.h"

namespace muster::net {

JobPorts::JobPorts(EventLoop& loop, const Ip& bind, uint16_t first, uint16_t last,
                   absl::Duration first_bytes, Hooks hooks)
    : loop_(loop),
      bind_(bind),
      first_(first),
      last_(last),
      first_bytes_(first_bytes),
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
  Fd socket = BindFree();
  if (!socket.valid() && Reclaim()) socket = BindFree();
  if (!socket.valid()) {
    return Error(absl::StatusCode::kResourceExhausted,
                 "the store has no port for job " + Quoted(job))
        .Note(absl::StrCat(Count(ports_.size(), "other job"), " had one within the last ",
                           DescribeDuration(kJobPortIdle)))
        .Hint(
            "widen `muster serve --job-ports`, or use `muster://`, which needs no port of its own");
  }
  return Serve(job, std::move(socket));
}

uint16_t JobPorts::Serve(const std::string& job, Fd socket) {
  const uint16_t number = LocalPort(socket.get());
  const auto route = [this, job](Protocol protocol, Fd accepted, const Ip& peer) {
    ports_.at(job).last_used = Now();
    hooks_.route(job, protocol, std::move(accepted), peer);
  };
  ports_[job] = {
      number, Now(),
      std::make_unique<Listener>(loop_, std::move(socket), first_bytes_, route, hooks_.warn)};
  return number;
}

Fd JobPorts::BindFree() const {
  if (first_ == 0 && ports_.size() >= kJobPortsDefault) return {};
  for (uint32_t port = first_; port <= last_; ++port) {
    SocketResult socket = Listen(bind_, static_cast<uint16_t>(port));
    if (socket.error == 0) return std::move(socket.fd);
  }
  return {};
}

bool JobPorts::Reclaim() {
  auto oldest = ports_.end();
  for (auto it = ports_.begin(); it != ports_.end(); ++it) {
    if (Now() - it->second.last_used < kJobPortIdle || hooks_.in_use(it->first)) continue;
    if (oldest == ports_.end() || it->second.last_used < oldest->second.last_used) oldest = it;
  }
  if (oldest == ports_.end()) return false;
  hooks_.warn(absl::StrCat("port ", oldest->second.number, " is no longer job ",
                           Quoted(oldest->first), "'s, since all the others are taken"));
  ports_.erase(oldest);
  return true;
}

}  // namespace muster::net
