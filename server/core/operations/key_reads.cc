// The operations that read keys.
#include "base/limits.h"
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
  const KeyView view = job.ViewOf(operation.session());
  v1::Reply reply;
  size_t bytes = 0;
  for (std::string& key : job.keys().List(request.prefix())) {
    if (view.Hides(job.keys(), key)) {
      if (!reply.has_warning()) *reply.mutable_warning() = ExplainHiddenKey(job.keys(), key);
      continue;
    }
    bytes += key.size();
    reply.add_values(std::move(key));
  }
  if (bytes > kReplyBytesMax) {
    return operation.call.Fail(ReplyTooLarge(kReplyBytesMax, "give a longer prefix"));
  }
  operation.call.Answer(std::move(reply));
}

}  // namespace muster::core
