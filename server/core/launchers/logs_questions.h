// The calls of `muster logs` that wait for a launcher, and which launcher has the output of which
// ranks. A launcher gets its questions with its RunState. The store keeps none of the output.
//
// A job's Launchers owns it. Only the thread that calls the Store may use it.
#pragma once

#include <functional>
#include <map>
#include <string>
#include <vector>

#include "server/core/sessions/session.h"

namespace muster::core {

class LogsQuestions {
 public:
  // `on_question` is called with the serial of a launcher's session when there is a new one for it.
  LogsQuestions(Context& context, std::function<void(uint64_t serial)> on_question)
      : context_(context), on_question_(std::move(on_question)) {}

  // Records which output a launcher has.
  void NoteLauncher(const Session& session, const v1::NodeReport& report);
  // Fails the calls that wait for this launcher.
  void ForgetLauncher(const Session& session);

  // The request must name its attempt. Returns false, without answering, if no launcher of the run
  // has that output.
  bool Ask(const Call& call, const std::string& run_id, const v1::LogsRequest& request,
           absl::Duration timeout);
  // Ignores an answer to a question that was not put to this launcher.
  void Answer(const Session& session, v1::LogsAnswer answer);

  // Returns whether the launcher has a question that it has not been sent.
  bool HasNewsFor(uint64_t serial) const;
  // Adds the launcher's questions to `state`, after which they count as sent.
  void Send(uint64_t serial, v1::RunState& state);

  bool idle() const { return askers_.empty(); }
  void CheckInvariants(Invariants& invariants) const;

 private:
  struct Holder {
    std::string host;
    std::string run_id;
    std::vector<v1::NodeReport::KeptOutput> kept;
  };
  struct Asker {
    Call call;
    v1::LogsRequest request;
    // The serial of the launcher's session.
    uint64_t launcher;
    std::string host;
    bool is_sent = false;
    Timer deadline = {};
  };

  Context& context_;
  const std::function<void(uint64_t)> on_question_;
  // By the session's serial.
  std::map<uint64_t, Holder> holders_;
  // By the question's id.
  std::map<uint64_t, Asker> askers_;
};

}  // namespace muster::core
