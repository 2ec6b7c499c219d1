// The operations that read keys.
#include "server/core/operations/handlers.h"

namespace muster::core {

void HandleGet(Operation& operation, v1::KeysRequest& /*request*/) {
  Job& job = operation.job();
  job.key_waits().Await(operation.call, job.ViewOf(operation.session()), operation.whole_request);
}

// A wait differs from a get only in its reply, which KeyWaits builds.
void HandleWait(Operation& operation, v1::KeysRequest& request) { HandleGet(operation, request); }

void HandleList(Operation& operation, v1::ListRequest& request) {
  Job& job = operation.job();
  job.key_listings().List(operation.call, job.ViewOf(operation.session()), request.prefix());
}

}  // namespace muster::core
