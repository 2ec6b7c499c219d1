// Finds out by which address one host reaches another. A host is recognised by a random greeting,
// since a name may not resolve there, and the same address may belong to several hosts.
//
// The relay owns a ProbeTarget, and uses it on the loop's thread. Any thread may call Probe().
#pragma once

#include <memory>
#include <optional>

#include "absl/status/statusor.h"
#include "base/fd.h"
#include "base/system/event_loop.h"
#include "ssh/ssh.pb.h"

namespace muster::ssh {

// Answers other hosts' probes, and keeps a port free for the job's store.
class ProbeTarget {
 public:
  static absl::StatusOr<std::unique_ptr<ProbeTarget>> Open(EventLoop& loop);

  const Ready& description() const { return description_; }
  // Closes the port for probes. The store's port stays reserved.
  void StopAnswering();

 private:
  Ready description_;
  Fd reservation_;
  Fd listener_;
  std::optional<Watch> watch_;
};

// Tries all of the target's addresses. It blocks for a few seconds at most.
ProbeResult Probe(const Ready& target);

}  // namespace muster::ssh
