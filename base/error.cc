#include "base/error.h"

#include <system_error>
#include <tuple>

#include "absl/strings/ascii.h"
#include "absl/strings/cord.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "base/message_text.h"

namespace muster {
namespace {

constexpr absl::string_view kNote = "  note: ";
constexpr absl::string_view kHint = "  hint: ";

// The payload holds an error's parts in this order. They have been through Printable(), so none of
// them contains the separator.
constexpr absl::string_view kPartsPayload = "muster/Error";
constexpr absl::string_view kSeparator("\0", 1);
enum Part { kOsErrorPart, kSubjectPart, kHeadlinePart, kHintPart, kFirstNotePart };

constexpr absl::string_view kExitCodePayload = "muster/ExitCode";

}  // namespace

Error::Error(absl::StatusCode code, std::string headline)
    : code_(code), headline_(std::move(headline)) {}

Error::Error(const absl::Status& status) : code_(status.code()) {
  const auto payload = status.GetPayload(kPartsPayload);
  if (!payload.has_value()) {
    if (status.message().empty()) return;
    notes_ = absl::StrSplit(status.message(), '\n');
    headline_ = std::move(notes_.front());
    notes_.erase(notes_.begin());
    return;
  }
  std::vector<std::string> parts = absl::StrSplit(std::string(*payload), kSeparator);
  std::ignore = absl::SimpleAtoi(parts[kOsErrorPart], &os_error_);
  subject_ = std::move(parts[kSubjectPart]);
  headline_ = std::move(parts[kHeadlinePart]);
  hint_ = std::move(parts[kHintPart]);
  notes_.assign(parts.begin() + kFirstNotePart, parts.end());
}

Error::operator absl::Status() const {
  const std::string headline = Printable(headline_);
  // An error with only a headline needs no payload. This saves work, since many of the store's
  // refusals are of that kind.
  if (notes_.empty() && hint_.empty() && os_error_ == 0 && subject_.empty()) {
    return {code_, headline};
  }
  // This builds the same text as Text(), but escapes each part only once for both uses.
  const std::string hint = Printable(hint_);
  std::string text = headline;
  std::string parts = absl::StrCat(os_error_, kSeparator, Printable(subject_), kSeparator, headline,
                                   kSeparator, hint);
  for (const std::string& raw_note : notes_) {
    const std::string note = Printable(raw_note);
    absl::StrAppend(&text, "\n", kNote, note);
    absl::StrAppend(&parts, kSeparator, note);
  }
  if (!hint.empty()) absl::StrAppend(&text, "\n", kHint, hint);
  absl::Status status(code_, text);
  status.SetPayload(kPartsPayload, absl::Cord(std::move(parts)));
  return status;
}

Error& Error::Note(std::string text) {
  if (!text.empty()) notes_.push_back(std::move(text));
  return *this;
}

Error& Error::Hint(std::string text) {
  hint_ = std::move(text);
  return *this;
}

Error& Error::During(absl::string_view context) {
  headline_ = absl::StrCat(context, ": ", headline_);
  return *this;
}

Error& Error::CausedBy(int os_error) {
  os_error_ = os_error;
  return *this;
}

Error& Error::About(absl::string_view subject) {
  subject_ = std::string(subject);
  return *this;
}

std::string Error::Text() const {
  std::string text = Printable(headline_);
  for (const std::string& note : notes_) absl::StrAppend(&text, "\n", kNote, Printable(note));
  if (!hint_.empty()) absl::StrAppend(&text, "\n", kHint, Printable(hint_));
  return text;
}

std::string Error::OneLine() const {
  std::string line = headline_;
  for (const std::string& note : notes_) line += "; " + note;
  return hint_.empty() ? line : line + "; " + hint_;
}

std::string ErrnoText(int error) {
  std::string text = std::generic_category().message(error);
  if (!text.empty()) text[0] = absl::ascii_tolower(static_cast<unsigned char>(text[0]));
  return text;
}

absl::Status WithExitCode(absl::Status status, int code) {
  status.SetPayload(kExitCodePayload, absl::Cord(absl::StrCat(code)));
  return status;
}

int ExitCode(const absl::Status& status) {
  const auto chosen = status.GetPayload(kExitCodePayload);
  if (int code = 0; chosen && absl::SimpleAtoi(std::string(*chosen), &code)) return code;
  switch (status.code()) {
    case absl::StatusCode::kOk:
      return 0;
    case absl::StatusCode::kInvalidArgument:
      return 2;
    case absl::StatusCode::kDeadlineExceeded:
      return 3;
    case absl::StatusCode::kUnavailable:
    case absl::StatusCode::kDataLoss:
      return 4;
    case absl::StatusCode::kAlreadyExists:  // Used only for a port that is taken.
      return 5;
    case absl::StatusCode::kFailedPrecondition:
    case absl::StatusCode::kResourceExhausted:
    case absl::StatusCode::kPermissionDenied:
      return 6;
    default:
      return 1;
  }
}

}  // namespace muster
