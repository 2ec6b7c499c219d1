#include "base/error.h"

#include <system_error>

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "base/text.h"

namespace muster {
namespace {

constexpr absl::string_view kNote = "  note: ";
constexpr absl::string_view kHint = "  hint: ";

}  // namespace

Error::Error(absl::StatusCode code, std::string headline)
    : code_(code), headline_(std::move(headline)) {}

Error::Error(const absl::Status& status) : code_(status.code()) {
  for (absl::string_view line : absl::StrSplit(status.message(), '\n')) {
    if (headline_.empty()) {
      headline_ = std::string(line);
    } else if (absl::ConsumePrefix(&line, kHint)) {
      hint_ = std::string(line);
    } else {
      notes_.emplace_back(absl::StripPrefix(line, kNote));
    }
  }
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

int ExitCode(const absl::Status& status) {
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
    case absl::StatusCode::kAlreadyExists:  // Used for ports alone.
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
