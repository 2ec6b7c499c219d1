// Conversions between the messages of store.proto and the values that the rest of muster uses.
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

// The job that `request` names, or the empty string.
const std::string& JobOf(const v1::Request& request);

// Null unless `request` is a barrier, a broadcast or an all-gather.
v1::CollectiveRequest* MutableCollectiveOf(v1::Request& request);

// The timeout of a request that can wait (kDefaultTimeout if it states none), else zero.
absl::Duration TimeoutOf(const v1::Request& request);

// Does nothing to a request that cannot wait.
void SetTimeout(v1::Request& request, absl::Duration timeout);

// Whether applying `request` a second time is harmless.
bool IsReadOnly(const v1::Request& request);

// `problem`'s text, whatever its code.
Error ToError(const v1::Problem& problem);
// Returns `problem` as an error whose message is the text to show, and that carries `problem`.
absl::Status ToStatus(const v1::Problem& problem);

// The inverse of ToStatus(). Any other error yields its code and text alone.
v1::Problem ToProblem(const absl::Status& status);

// One line of JSON, with the field names of the .proto file.
std::string ToJson(const google::protobuf::Message& message);
bool FromJson(const std::string& json, google::protobuf::Message& message);

}  // namespace muster
