#include "server/core/launchers/stacks_questions.h"

#include "proto/problem.h"

namespace muster::core {
namespace {

// Each question makes every node of the job read its workers' stacks.
constexpr size_t kAskersMax = 16;

}  // namespace

void StacksQuestions::Ask(const Call& call, const std::string& ranks, absl::Duration timeout) {
  if (askers_.size() == kAskersMax) {
    return call.Fail(
        MakeProblem(v1::Problem::LIMIT, "too many calls are waiting for this job's stacks"));
  }
  const uint64_t serial = ++last_serial_;
  Asker& asker = askers_.emplace(serial, Asker{call, ranks}).first->second;
  asker.deadline = context_.timers.At(call.started() + timeout, [this, serial] {
    const Call expired = askers_.at(serial).call;
    Remove(serial);
    expired.Fail(MakeProblem(v1::Problem::TIMED_OUT,
                             "the launcher of node 0 did not send the stacks", {},
                             "`muster status` shows whether the store is in contact with it"));
  });
  call.StartWaiting({nullptr, [this, serial] { Remove(serial); }});
  AskNext();
}

void StacksQuestions::Remove(uint64_t serial) {
  const auto entry = askers_.extract(serial);
  if (entry && entry.mapped().is_asked) --asked_;
  AskNext();
}

void StacksQuestions::AskNext() {
  if (asked_ > 0) return;
  current_.reset();
  if (askers_.empty()) return;
  current_.emplace();
  // It is random, so that node 0 can tell it from the questions of an earlier store.
  current_->set_id(context_.random() | 1);
  current_->set_ranks(askers_.begin()->second.ranks);
  for (auto& [serial, asker] : askers_) {
    asker.is_asked = asker.ranks == current_->ranks();
    asked_ += asker.is_asked ? 1 : 0;
  }
  on_new_question_();
}

void StacksQuestions::Answer(uint64_t id, v1::JobStacks stacks) {
  if (!current_ || current_->id() != id) return;
  v1::Reply reply;
  *reply.mutable_stacks() = std::move(stacks);
  for (auto it = askers_.begin(); it != askers_.end();) {
    const auto asker = it++;
    if (asker->second.is_asked) askers_.extract(asker).mapped().call.Answer(reply);
  }
  asked_ = 0;
  AskNext();
}

void StacksQuestions::FailAll(const v1::Problem& problem) {
  asked_ = 0;
  current_.reset();
  for (const auto& [serial, asker] : std::exchange(askers_, {})) asker.call.Fail(problem);
}

void StacksQuestions::CheckInvariants(Invariants& invariants) const {
  invariants.Require(current_.has_value() == !askers_.empty(),
                     "calls wait for stacks, but node 0 is not being asked");
  for (const auto& [serial, asker] : askers_)
    invariants.AddWaiter(asker.call.key(), asker.deadline);
}

}  // namespace muster::core
