// Converts between the messages of store.proto and the values that the rest of muster uses. The
// functions are pure.
#pragma once

#include <string>

#include "absl/status/status.h"
#include "absl/strings/string_view.h"
#include "absl/time/time.h"
#include "base/error.h"
#include "muster/v1/store.pb.h"

namespace muster {

google::protobuf::Duration ToProto(absl::Duration duration);
google::protobuf::Timestamp ToProto(absl::Time time);
absl::Duration FromProto(const google::protobuf::Duration& duration);
absl::Time FromProto(const google::protobuf::Timestamp& time);

// Returns an error with `problem`'s code, message, notes and hint.
Error ToError(const v1::Problem& problem);
// Returns `problem` as an error whose message is the text to show, and that carries `problem`.
absl::Status ToStatus(const v1::Problem& problem);

// The inverse of ToStatus(). Any other error yields its code and text alone.
v1::Problem ToProblem(const absl::Status& status);

// One line of JSON, with the field names of the .proto file.
std::string ToJson(const google::protobuf::Message& message);
bool FromJson(const std::string& json, google::protobuf::Message& message);

}  // namespace muster
