// Merges the messages of the hosts' launchers, so that what several say at about the same time is
// printed once. A message that only some of the hosts sent gets their names in front.
//
// This is pure code. RunOnHosts() owns the object.
#pragma once

#include <deque>
#include <set>
#include <string>
#include <vector>

#include "absl/time/time.h"
#include "ssh/ssh.pb.h"

namespace muster::ssh {

class MessageMerger {
 public:
  // `logins` must outlive the merger.
  explicit MessageMerger(const std::vector<std::string>& logins) : logins_(logins) {}

  void Add(size_t host, const ConsoleMessage& message, absl::Time now);
  // Returns the messages to print, in the order in which they first came. A message waits a moment
  // for those of the `running` hosts that have yet to send it.
  std::vector<ConsoleMessage> TakeDue(const std::set<size_t>& running, absl::Time now);

 private:
  struct Pending {
    ConsoleMessage message;
    std::set<size_t> hosts;
    absl::Time due;
  };

  const std::vector<std::string>& logins_;
  std::deque<Pending> pending_;
  // The hosts that have been running at any time since the oldest pending message came.
  std::set<size_t> expected_;
  // A check's report is the same on all the nodes that took part, however late one sends it.
  std::string last_report_;
};

}  // namespace muster::ssh
