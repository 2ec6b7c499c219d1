// The table of the store's operations, and what follows from it for any request.
//
// To add an operation, add its field to `Request` in store.proto and a row to the table, and define
// its handler in server/core/operations/. CONTRIBUTING.md has a worked example. The functions are
// pure, so any thread may call them.
#pragma once

#include <string>

#include "absl/time/time.h"
#include "muster/v1/store.pb.h"

// Each row is ROW(field, Name, access):
//
//   field   is the accessor of the operation's field in `Request`.
//   Name    is that field's name in CamelCase. The store calls Handle<Name>().
//   access  is a value of OperationAccess.
//
// The rest follows from the names of the fields in the operation's message. `job` selects the job,
// `timeout` limits a wait, and `key`, `keys` and `value` are checked against the limits on sizes.
//
// `hello`, `goodbye`, `pong` and `cancel` have no rows, because they control the session itself.
// clang-format off
#define MUSTER_OPERATIONS(ROW)                    \
  ROW(set,         Set,        kWrites)           \
  ROW(get,         Get,        kReads)            \
  ROW(wait,        Wait,       kReads)            \
  ROW(add,         Add,        kWrites)           \
  ROW(compare_set, CompareSet, kWrites)           \
  ROW(append,      Append,     kWrites)           \
  ROW(delete_,     Delete,     kFreesSpace)       \
  ROW(list,        List,       kReads)            \
  ROW(barrier,     Barrier,    kWrites)           \
  ROW(broadcast,   Broadcast,  kWrites)           \
  ROW(all_gather,  AllGather,  kWrites)           \
  ROW(join,        Join,       kWrites)           \
  ROW(attach,      Attach,     kWrites)           \
  ROW(leave,       Leave,      kFreesSpace)       \
  ROW(report_exit, ReportExit, kFreesSpace)       \
  ROW(end,         End,        kFreesSpace)       \
  ROW(watch,       Watch,      kReads)            \
  ROW(notice,      Notice,     kWrites)           \
  ROW(report,      Report,     kFreesSpace)       \
  ROW(renew,       Renew,      kReads)            \
  ROW(answer_stacks, AnswerStacks, kReads)        \
  ROW(stacks,      Stacks,     kReads)            \
  ROW(history,     History,    kInspectsStore)    \
  ROW(stop,        Stop,       kFreesSpace)       \
  ROW(restart,     Restart,    kWrites)           \
  ROW(exclude,     Exclude,    kWrites)           \
  ROW(logs,        Logs,       kReads)            \
  ROW(answer_logs, AnswerLogs, kReads)            \
  ROW(status,      Status,     kInspectsStore)    \
  ROW(reset,       Reset,      kFreesSpace)       \
  ROW(torch_port,  TorchPort,  kWrites)
// clang-format on

namespace muster {

enum class OperationAccess {
  // It reads one job and changes nothing, so a request that is resent is simply run again.
  kReads,
  // It reads about the store as a whole. It is answered even if the store has no room for the job.
  kInspectsStore,
  // It changes a job. The store caches the reply, so that a request that is resent applies once,
  // and refuses the request while its disk is full.
  kWrites,
  // It is like kWrites, but removes something, so it is allowed while the disk is nearly full.
  kFreesSpace,
};

// Returns kWrites for a request that has no row.
OperationAccess AccessOf(const v1::Request& request);

// Returns whether applying `request` a second time is harmless.
bool IsReadOnly(const v1::Request& request);

// Returns the job that `request` names, or the empty string.
const std::string& JobOf(const v1::Request& request);

// Returns the timeout of a request that can wait, which is kDefaultTimeout if it states none.
// Returns zero for any other request.
absl::Duration TimeoutOf(const v1::Request& request);

// Does nothing to a request that cannot wait.
void SetTimeout(v1::Request& request, absl::Duration timeout);

// Returns null unless `request` is a barrier, a broadcast or an all-gather.
v1::CollectiveRequest* MutableCollectiveOf(v1::Request& request);

// Returns `visit(message)` for the message of the request's operation. A hello is visited too. Any
// other request without a row is visited as v1::Empty.
template <typename Visit>
decltype(auto) VisitOperation(const v1::Request& request, Visit visit) {
  // There is no default case, so the compiler reports a field of `Request` that has no row.
  switch (request.op_case()) {
#define MUSTER_VISIT(field, Name, access) \
  case v1::Request::k##Name:              \
    return visit(request.field());
    MUSTER_OPERATIONS(MUSTER_VISIT)
#undef MUSTER_VISIT
    case v1::Request::kHello:
      return visit(request.hello());
    case v1::Request::kGoodbye:
    case v1::Request::kPong:
    case v1::Request::kCancel:
    case v1::Request::OP_NOT_SET:
      break;
  }
  return visit(v1::Empty::default_instance());
}

}  // namespace muster
