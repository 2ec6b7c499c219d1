#include "base/parse_integer.h"

#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "base/error.h"
#include "base/message_text.h"

namespace muster {

absl::StatusOr<int64_t> ParseInteger(absl::string_view text, absl::string_view source, int64_t min,
                                     int64_t max) {
  int64_t number = 0;
  if (absl::SimpleAtoi(text, &number) && number >= min && number <= max) return number;
  return UsageError(absl::StrCat(source, " must be a whole number from ", min, " to ", max,
                                 ", not ", Quoted(text)))
      .About(source);
}

}  // namespace muster
