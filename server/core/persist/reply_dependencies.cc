#include "server/core/persist/reply_dependencies.h"

#include <algorithm>

namespace muster::core {

void ReplyDependencies::StartCommand() {
  changes_before_ = changes_.count();
  key_read_.reset();
}

void ReplyDependencies::NoteRequest(LinkId link, const std::string& job,
                                    const v1::Request& request) {
  if (!changes_.enabled() || (!request.has_get() && !request.has_wait())) return;
  Dependency dependency = changes_.OfJobExceptKeys(job);
  for (const std::string& key : (request.has_get() ? request.get() : request.wait()).keys()) {
    dependency = std::max(dependency, changes_.OfKey(job, key));
  }
  key_read_ = {link, request.id(), dependency};
}

void ReplyDependencies::FinishCommand(const Effects& effects) {
  of_last_command_ =
      changes_.count() != changes_before_ ? Dependency::kNextCommit : Dependency::kNone;
  for (const Effect& effect : effects) {
    if (of_last_command_ >= changes_.OfStore()) return;
    of_last_command_ = std::max(of_last_command_, Of(effect));
  }
}

Dependency ReplyDependencies::Of(const Effect& effect) const {
  if (const auto* output = std::get_if<TorchOutput>(&effect)) return OfLink(output->link);
  const auto* send = std::get_if<Send>(&effect);
  if (send == nullptr) return Dependency::kNone;
  if (key_read_ && key_read_->link == send->link && key_read_->request_id == send->request_id) {
    return key_read_->dependency;
  }
  return OfLink(send->link);
}

Dependency ReplyDependencies::OfLink(LinkId link) const {
  const std::string* job = job_of_link_(link);
  return job != nullptr ? changes_.OfJob(*job) : changes_.OfStore();
}

}  // namespace muster::core
