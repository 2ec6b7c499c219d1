// Declares one handler for each row of the table in proto/operations.h. The row for `add` declares
//
//   void HandleAdd(Operation& operation, v1::AddRequest& request);
//
// The files in this folder define them. By the time that a handler is called, the request has been
// validated, the caller's rights cover its job, and a resent request has been recognised. A handler
// may move values out of its request. It must do exactly one of three things: answer the call, hand
// it to something that makes it wait, or set `conflict` and leave the request unchanged.
//
// Only the thread that calls the Store may call a handler.
#pragma once

#include <optional>
#include <string>
#include <utility>

#include "proto/operations.h"
#include "server/core/jobs/job_table.h"
#include "server/core/sessions/session.h"
#include "server/core/torch/connections.h"

namespace muster::core {

// One request, and the parts of the store that its handler may use. It lasts only for that call.
struct Operation {
  // Returns the request's job, which is created if need be, and counts as having been used.
  Job& job() const {
    Job& named = jobs.Get(job_name);
    named.MarkUsed();
    return named;
  }
  const Session& session() const { return *call.session(); }

  const Call& call;
  // The whole request, of which the handler's second argument is a part.
  v1::Request& whole_request;
  const std::string& job_name;
  Context& context;
  JobTable& jobs;
  torch::Connections& torch_connections;
  // If the handler sets this, the store finds out whether the other process is still alive. It then
  // refuses the request, or calls the handler again.
  std::optional<Conflict> conflict = std::nullopt;
};

// NOLINTBEGIN(bugprone-macro-parentheses): it declares a function.
#define MUSTER_DECLARE_HANDLER(field, Name, access) \
  void Handle##Name(Operation& operation,           \
                    decltype(*std::declval<v1::Request&>().mutable_##field()) request);
// NOLINTEND(bugprone-macro-parentheses)
MUSTER_OPERATIONS(MUSTER_DECLARE_HANDLER)
#undef MUSTER_DECLARE_HANDLER

// Calls the handler of the request's operation, which must have a row in the table.
inline void CallHandler(Operation& operation) {
  v1::Request& request = operation.whole_request;
  switch (request.op_case()) {
#define MUSTER_CALL_HANDLER(field, Name, access) \
  case v1::Request::k##Name:                     \
    return Handle##Name(operation, *request.mutable_##field());
    MUSTER_OPERATIONS(MUSTER_CALL_HANDLER)
#undef MUSTER_CALL_HANDLER
    default:
      return;
  }
}

}  // namespace muster::core
