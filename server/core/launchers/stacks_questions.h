// The calls of `muster stacks` that wait for node 0's launcher. It is asked one question at a time,
// through its RunState, and calls that came before it was asked the same question share the answer.
//
// A job's Launchers owns it. Only the thread that calls the Store may use it.
#pragma once

#include <functional>
#include <map>
#include <optional>
#include <string>

#include "server/core/sessions/session.h"

namespace muster::core {

class StacksQuestions {
 public:
  // `on_new_question` is called when current() has changed.
  StacksQuestions(Context& context, std::function<void()> on_new_question)
      : context_(context), on_new_question_(std::move(on_new_question)) {}

  void Ask(const Call& call, const std::string& ranks, absl::Duration timeout);
  // Ignores an answer to any question but the current one.
  void Answer(uint64_t id, v1::JobStacks stacks);
  void FailAll(const v1::Problem& problem);

  const std::optional<v1::StacksQuestion>& current() const { return current_; }
  bool idle() const { return askers_.empty(); }
  void CheckInvariants(Invariants& invariants) const;

 private:
  struct Asker {
    Call call;
    std::string ranks;
    // Whether the current question is this one's.
    bool is_asked = false;
    Timer deadline = {};
  };

  void Remove(uint64_t serial);
  void AskNext();

  Context& context_;
  const std::function<void()> on_new_question_;
  // By a number that rises with each call.
  std::map<uint64_t, Asker> askers_;
  uint64_t last_serial_ = 0;
  size_t asked_ = 0;
  std::optional<v1::StacksQuestion> current_;
};

}  // namespace muster::core
