#include "proto/messages.h"

#include <google/protobuf/util/json_util.h>

#include <array>
#include <utility>

#include "absl/strings/cord.h"
#include "base/error.h"
#include "base/limits.h"

namespace muster {
namespace {

constexpr absl::string_view kProblemPayload = "type.googleapis.com/muster.v1.Problem";

constexpr std::array<std::pair<v1::Problem::Code, absl::StatusCode>, 10> kCodes = {{
    {v1::Problem::INVALID, absl::StatusCode::kInvalidArgument},
    {v1::Problem::TIMED_OUT, absl::StatusCode::kDeadlineExceeded},
    {v1::Problem::CONFLICT, absl::StatusCode::kFailedPrecondition},
    {v1::Problem::LIMIT, absl::StatusCode::kResourceExhausted},
    {v1::Problem::DENIED, absl::StatusCode::kPermissionDenied},
    {v1::Problem::PEER_FAILED, absl::StatusCode::kAborted},
    {v1::Problem::NO_STORE, absl::StatusCode::kUnavailable},
    {v1::Problem::STATE_LOST, absl::StatusCode::kDataLoss},
    {v1::Problem::CANCELLED, absl::StatusCode::kCancelled},
    {v1::Problem::RUN_OVER, absl::StatusCode::kOutOfRange},
}};

template <typename Op>
absl::Duration TimeoutOrDefault(const Op& op) {
  return op.has_timeout() ? FromProto(op.timeout()) : kDefaultTimeout;
}

google::protobuf::Duration* MutableTimeout(v1::Request& request) {
  switch (request.op_case()) {
    case v1::Request::kGet:
      return request.mutable_get()->mutable_timeout();
    case v1::Request::kWait:
      return request.mutable_wait()->mutable_timeout();
    case v1::Request::kBarrier:
      return request.mutable_barrier()->mutable_timeout();
    case v1::Request::kBroadcast:
      return request.mutable_broadcast()->mutable_timeout();
    case v1::Request::kAllGather:
      return request.mutable_all_gather()->mutable_timeout();
    case v1::Request::kJoin:
      return request.mutable_join()->mutable_timeout();
    case v1::Request::kWatch:
      return request.mutable_watch()->mutable_timeout();
    default:
      return nullptr;
  }
}

}  // namespace

google::protobuf::Duration ToProto(absl::Duration duration) {
  google::protobuf::Duration proto;
  absl::Duration rest;
  proto.set_seconds(absl::IDivDuration(duration, absl::Seconds(1), &rest));
  proto.set_nanos(static_cast<int32_t>(absl::ToInt64Nanoseconds(rest)));
  return proto;
}

google::protobuf::Timestamp ToProto(absl::Time time) {
  const timespec parts = absl::ToTimespec(time);
  google::protobuf::Timestamp proto;
  proto.set_seconds(parts.tv_sec);
  proto.set_nanos(static_cast<int32_t>(parts.tv_nsec));
  return proto;
}

absl::Duration FromProto(const google::protobuf::Duration& duration) {
  return absl::Seconds(duration.seconds()) + absl::Nanoseconds(duration.nanos());
}

absl::Time FromProto(const google::protobuf::Timestamp& time) {
  return absl::FromUnixSeconds(time.seconds()) + absl::Nanoseconds(time.nanos());
}

const std::string& JobOf(const v1::Request& request) {
  switch (request.op_case()) {
    case v1::Request::kHello:
      return request.hello().job();
    case v1::Request::kSet:
      return request.set().job();
    case v1::Request::kGet:
      return request.get().job();
    case v1::Request::kWait:
      return request.wait().job();
    case v1::Request::kAdd:
      return request.add().job();
    case v1::Request::kCompareSet:
      return request.compare_set().job();
    case v1::Request::kAppend:
      return request.append().job();
    case v1::Request::kDelete:
      return request.delete_().job();
    case v1::Request::kList:
      return request.list().job();
    case v1::Request::kBarrier:
      return request.barrier().job();
    case v1::Request::kBroadcast:
      return request.broadcast().job();
    case v1::Request::kAllGather:
      return request.all_gather().job();
    case v1::Request::kStatus:
      return request.status().job();
    case v1::Request::kReset:
      return request.reset().job();
    case v1::Request::kTorchPort:
      return request.torch_port().job();
    default:
      return v1::ResetRequest::default_instance().job();
  }
}

v1::CollectiveRequest* MutableCollectiveOf(v1::Request& request) {
  if (request.has_barrier()) return request.mutable_barrier();
  if (request.has_broadcast()) return request.mutable_broadcast();
  return request.has_all_gather() ? request.mutable_all_gather() : nullptr;
}

absl::Duration TimeoutOf(const v1::Request& request) {
  switch (request.op_case()) {
    case v1::Request::kGet:
      return TimeoutOrDefault(request.get());
    case v1::Request::kWait:
      return TimeoutOrDefault(request.wait());
    case v1::Request::kBarrier:
      return TimeoutOrDefault(request.barrier());
    case v1::Request::kBroadcast:
      return TimeoutOrDefault(request.broadcast());
    case v1::Request::kAllGather:
      return TimeoutOrDefault(request.all_gather());
    case v1::Request::kJoin:
      return TimeoutOrDefault(request.join());
    case v1::Request::kWatch:
      return TimeoutOrDefault(request.watch());
    default:
      return absl::ZeroDuration();
  }
}

void SetTimeout(v1::Request& request, absl::Duration timeout) {
  if (google::protobuf::Duration* field = MutableTimeout(request)) *field = ToProto(timeout);
}

bool IsReadOnly(const v1::Request& request) {
  return request.has_get() || request.has_wait() || request.has_list() || request.has_status() ||
         request.has_watch();
}

Error ToError(const v1::Problem& problem) {
  absl::StatusCode code = absl::StatusCode::kUnknown;
  for (const auto& [wire, local] : kCodes) {
    if (wire == problem.code()) code = local;
  }
  Error error(code, problem.message());
  for (const std::string& note : problem.notes()) error.Note(note);
  return error.Hint(problem.hint());
}

absl::Status ToStatus(const v1::Problem& problem) {
  absl::Status status = ToError(problem);
  status.SetPayload(kProblemPayload, absl::Cord(problem.SerializeAsString()));
  return status;
}

v1::Problem ToProblem(const absl::Status& status) {
  v1::Problem problem;
  if (const auto payload = status.GetPayload(kProblemPayload);
      payload.has_value() && problem.ParseFromString(std::string(*payload))) {
    return problem;
  }
  for (const auto& [wire, local] : kCodes) {
    if (local == status.code()) problem.set_code(wire);
  }
  const Error error(status);
  problem.set_message(error.headline());
  for (const std::string& note : error.notes()) problem.add_notes(note);
  problem.set_hint(error.hint());
  return problem;
}

std::string ToJson(const google::protobuf::Message& message) {
  google::protobuf::util::JsonPrintOptions options;
  options.preserve_proto_field_names = true;
#if GOOGLE_PROTOBUF_VERSION >= 5026000
  options.always_print_fields_with_no_presence = true;
#else
  options.always_print_primitive_fields = true;
#endif
  std::string json;
  return google::protobuf::util::MessageToJsonString(message, &json, options).ok() ? json : "null";
}

bool FromJson(const std::string& json, google::protobuf::Message& message) {
  return google::protobuf::util::JsonStringToMessage(json, &message).ok();
}

}  // namespace muster
