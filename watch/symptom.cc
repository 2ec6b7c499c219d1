#include "watch/symptom.h"

#include <algorithm>
#include <array>
#include <csignal>

#include "absl/strings/match.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"

namespace muster::watch {
namespace {

// The first that matches counts.
constexpr auto kPhrases = std::to_array<std::pair<const char*, Exit::Symptom>>({
    {"op.preamble.length <= op.nbytes", Exit::TOO_MUCH_DATA},
    {"Received data size doesn't match expected size", Exit::TOO_MUCH_DATA},
    {"Timed out waiting", Exit::TIMED_OUT},
    {"collective operation timeout", Exit::TIMED_OUT},
    {"to pass monitoredBarrier", Exit::TIMED_OUT},
    {"DistStoreError", Exit::TIMED_OUT},
    {"Socket Timeout", Exit::TIMED_OUT},
    {"RuntimeError: Wait timeout", Exit::TIMED_OUT},
    {"Application timeout caused pair closure", Exit::TIMED_OUT},
    {"Connection closed by peer", Exit::CONNECTION_LOST},
    {"Connection reset by peer", Exit::CONNECTION_LOST},
    {"Broken pipe", Exit::CONNECTION_LOST},
    {"ncclRemoteError", Exit::CONNECTION_LOST},
    {"remote process exited", Exit::CONNECTION_LOST},
    {"DistNetworkError", Exit::CONNECTION_LOST},
    {"PeerFailedError", Exit::CONNECTION_LOST},
    {"gloo/transport/", Exit::CONNECTION_LOST},
});

}  // namespace

Exit::Symptom FindSymptom(absl::string_view text) {
  const auto* found = std::find_if(kPhrases.begin(), kPhrases.end(), [text](const auto& phrase) {
    return absl::StrContains(text, phrase.first);
  });
  return found == kPhrases.end() ? Exit::NONE : found->second;
}

absl::string_view FindLastException(absl::string_view output) {
  const size_t start = output.rfind("Traceback (most recent call last):");
  if (start == absl::string_view::npos) return "";
  // PyTorch puts the same prefix, such as "[rank3]: ", before each line. Frames are indented.
  const absl::string_view prefix = output.substr(0, start).substr(output.rfind('\n', start) + 1);
  output.remove_prefix(std::min(output.find('\n', start), output.size()));
  for (absl::string_view line : absl::StrSplit(output, '\n', absl::SkipWhitespace())) {
    absl::ConsumePrefix(&line, prefix);
    if (!absl::StartsWith(line, " ")) return line;
  }
  return "";
}

bool IsOwnSignal(int signal) {
  // The kernel sends these for a fault of the process itself, and SIGKILL when memory runs out. Any
  // other signal may end a rank that only waited too long for another: PyTorch aborts it, a timer
  // or its limit on CPU time runs out, or a watchdog sends a signal of its choice.
  constexpr std::array kOwn = {SIGSEGV, SIGBUS, SIGILL, SIGFPE, SIGTRAP, SIGSYS, SIGXFSZ, SIGKILL};
  return std::ranges::find(kOwn, signal) != kOwn.end();
}

Exit::Symptom SymptomOf(const RankReport& report) {
  if (report.exit().succeeded() || report.exit().by_own_signal()) return Exit::NONE;
  if (report.exit().symptom() == Exit::TOO_MUCH_DATA || report.state().exceptions().empty())
    return report.exit().symptom();
  for (const HookState::Exception& exception : report.state().exceptions()) {
    // Python's own ConnectionResetError and the like come from the script's other connections.
    const bool is_from_os = absl::StartsWith(exception.text(), "Connection") ||
                            absl::StartsWith(exception.text(), "BrokenPipeError");
    const Exit::Symptom symptom = FindSymptom(exception.text());
    if (symptom != Exit::NONE && !is_from_os) return symptom;
  }
  return Exit::NONE;
}

}  // namespace muster::watch
