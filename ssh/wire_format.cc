#include "ssh/wire_format.h"

#include "absl/strings/escaping.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/strip.h"
#include "base/error.h"

namespace muster::ssh {

std::string EncodeMessage(const google::protobuf::MessageLite& message) {
  // The first line break ends any line that another program has left unfinished.
  return absl::StrCat("\n", kMarker, "<", absl::Base64Escape(message.SerializeAsString()), ">\n");
}

bool DecodeMessage(absl::string_view line, google::protobuf::MessageLite& message) {
  std::string bytes;
  return absl::ConsumePrefix(&line, "<") && absl::ConsumeSuffix(&line, ">") &&
         absl::Base64Unescape(line, &bytes) && message.ParseFromString(bytes);
}

Fault ToFault(const absl::Status& status) {
  Fault fault;
  if (status.ok()) return fault;
  const Error error(status);
  fault.set_code(static_cast<int>(status.code()));
  fault.set_headline(error.headline());
  fault.mutable_notes()->Assign(error.notes().begin(), error.notes().end());
  fault.set_hint(error.hint());
  return fault;
}

absl::Status FromFault(const Fault& fault) {
  if (fault.code() == 0) return absl::OkStatus();
  Error error(static_cast<absl::StatusCode>(fault.code()), fault.headline());
  for (const std::string& note : fault.notes()) error.Note(note);
  return error.Hint(fault.hint());
}

}  // namespace muster::ssh
