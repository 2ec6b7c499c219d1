#include "proto/messages.h"

#include <google/protobuf/util/json_util.h>

#include <array>
#include <utility>

#include "absl/strings/cord.h"
#include "base/error.h"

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
