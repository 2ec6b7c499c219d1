// Merges the messages of the hosts' launchers, so that what several say at about the same time is
// printed once. A message that only some of the hosts sent gets their names in front.
//
// This is pure code. RunOnHosts() owns the object.
#pragma once

#include <deque>
#include <map>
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
  // for those of the `running` hosts that have yet to send it. Both lists are the Coordinator's.
  std::vector<ConsoleMessage> TakeDue(const std::set<size_t>& running,
                                      const std::vector<size_t>& finished, absl::Time now);

 private:
  struct Pending {
    ConsoleMessage message;
    std::set<size_t> hosts;
    absl::Time due;
  };

  const std::vector<std::string>& logins_;
  std::deque<Pending> pending_;
  // The same messages by their label and text, in the same order.
  std::map<std::pair<std::string, std::string>, std::deque<Pending*>> by_content_;
  // How many hosts had finished before the oldest pending message came.
  size_t finished_before_ = 0;
  // A check's report is the same on all the nodes that took part, however late one sends it.
  std::string last_report_;
};

}  // namespace muster::ssh
