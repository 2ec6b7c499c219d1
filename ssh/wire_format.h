// The lines that pass over an ssh connection. Each of ours starts with kMarker, so that whatever a
// login shell's start-up files print, then or later, can be skipped.
//
// The functions are pure, so any thread may call them.
#pragma once

#include <string>

#include "absl/status/status.h"
#include "absl/strings/string_view.h"
#include "ssh/ssh.pb.h"

namespace muster::ssh {

inline constexpr absl::string_view kMarker = "muster-ssh: ";

// Returns the line, with its marker and line breaks, that carries `message`.
std::string EncodeMessage(const google::protobuf::MessageLite& message);
// Parses what follows the marker. Returns false unless it is a whole message.
bool DecodeMessage(absl::string_view line, google::protobuf::MessageLite& message);

Fault ToFault(const absl::Status& status);
absl::Status FromFault(const Fault& fault);

}  // namespace muster::ssh
