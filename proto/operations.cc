#include "proto/operations.h"

#include <type_traits>

#include "base/limits.h"
#include "proto/messages.h"

namespace muster {

namespace {

template <typename Visit>
void VisitMutableOperation(v1::Request& request, Visit visit) {
  switch (request.op_case()) {
#define MUSTER_VISIT(field, Name, access) \
  case v1::Request::k##Name:              \
    return visit(*request.mutable_##field());
    MUSTER_OPERATIONS(MUSTER_VISIT)
#undef MUSTER_VISIT
    default:
      return;
  }
}

}  // namespace

OperationAccess AccessOf(const v1::Request& request) {
#define MUSTER_ACCESS(field, Name, access) \
  if (request.op_case() == v1::Request::k##Name) return OperationAccess::access;
  MUSTER_OPERATIONS(MUSTER_ACCESS)
#undef MUSTER_ACCESS
  return OperationAccess::kWrites;
}

bool IsReadOnly(const v1::Request& request) {
  const OperationAccess access = AccessOf(request);
  return access == OperationAccess::kReads || access == OperationAccess::kInspectsStore;
}

const std::string& JobOf(const v1::Request& request) {
  return VisitOperation(request, [](const auto& message) -> const std::string& {
    if constexpr (requires { message.job(); }) {
      return message.job();
    } else {
      return v1::HelloRequest::default_instance().job();
    }
  });
}

absl::Duration TimeoutOf(const v1::Request& request) {
  return VisitOperation(request, [](const auto& message) {
    if constexpr (requires { message.timeout(); }) {
      return message.has_timeout() ? FromProto(message.timeout()) : kDefaultTimeout;
    } else {
      return absl::ZeroDuration();
    }
  });
}

void SetTimeout(v1::Request& request, absl::Duration timeout) {
  VisitMutableOperation(request, [&](auto& message) {
    if constexpr (requires { message.timeout(); }) *message.mutable_timeout() = ToProto(timeout);
  });
}

v1::CollectiveRequest* MutableCollectiveOf(v1::Request& request) {
  v1::CollectiveRequest* collective = nullptr;
  VisitMutableOperation(request, [&]<typename Message>(Message& message) {
    if constexpr (std::is_same_v<Message, v1::CollectiveRequest>) collective = &message;
  });
  return collective;
}

}  // namespace muster
