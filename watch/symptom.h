// Recognises the errors with which PyTorch, gloo and NCCL fail when another rank is at fault. They
// exist only as text, so this is the one place where muster decides by a message's wording.
//
// The functions are pure, so any thread may call them.
#pragma once

#include "absl/strings/string_view.h"
#include "watch/report.pb.h"

namespace muster::watch {

Exit::Symptom FindSymptom(absl::string_view text);
// Returns whether a rank that dies of `signal` is to blame whatever the other ranks were doing.
bool IsOwnSignal(int signal);
// Returns the line that names the exception in the last Python traceback of `output`, or "".
absl::string_view FindLastException(absl::string_view output);
// Goes by the rank's exceptions if its hook has reported any, and otherwise by its last output.
Exit::Symptom SymptomOf(const RankReport& report);

}  // namespace muster::watch
