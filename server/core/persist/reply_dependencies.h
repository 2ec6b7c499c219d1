// Works out which commit the effects of a command must wait for, so that no reply shows what a
// crash could undo, and no other reply waits for the disk.
//
// The Store owns it. Only the thread that calls the Store may use it.
#pragma once

#include <functional>
#include <optional>
#include <string>

#include "server/core/common/change_tracker.h"
#include "server/core/common/commands.h"

namespace muster::core {

class ReplyDependencies {
 public:
  // Returns the one job whose state a link's replies may show, or null if they may show any.
  using JobOfLink = std::function<const std::string*(LinkId)>;

  ReplyDependencies(const ChangeTracker& changes, JobOfLink job_of_link)
      : changes_(changes), job_of_link_(std::move(job_of_link)) {}

  // Call the first and the last of these around each command, and the second for a request in it.
  void StartCommand();
  void NoteRequest(LinkId link, const std::string& job, const v1::Request& request);
  void FinishCommand(const Effects& effects);

  Dependency of_last_command() const { return of_last_command_; }

 private:
  // A `get` or a `wait`, whose immediate reply shows no other keys than those that it names.
  struct KeyRead {
    LinkId link;
    uint64_t request_id;
    Dependency dependency;
  };

  Dependency Of(const Effect& effect) const;
  Dependency OfLink(LinkId link) const;

  const ChangeTracker& changes_;
  const JobOfLink job_of_link_;
  uint64_t changes_before_ = 0;
  std::optional<KeyRead> key_read_;
  Dependency of_last_command_ = Dependency::kNone;
};

}  // namespace muster::core
