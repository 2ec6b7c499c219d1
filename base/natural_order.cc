#include "base/natural_order.h"

#include <algorithm>

namespace muster {
namespace {

bool IsDigit(char c) { return c >= '0' && c <= '9'; }

// Removes the digits that start `text`, and returns them without leading zeros.
absl::string_view TakeNumber(absl::string_view& text) {
  // find_first_not_of() would build a table at each call, and sorting a job's hosts makes many.
  const auto length = std::find_if_not(text.begin(), text.end(), IsDigit) - text.begin();
  absl::string_view digits = text.substr(0, static_cast<size_t>(length));
  text.remove_prefix(digits.size());
  while (!digits.empty() && digits[0] == '0') digits.remove_prefix(1);
  return digits;
}

}  // namespace

// strverscmp() cannot be used. It takes digits with a leading zero for a fraction, so it puts
// "gpu-09" before "gpu-8", and "n010" before "n09". Host names are often padded with zeros, and
// their order decides node ranks.
bool NaturalLess(absl::string_view a, absl::string_view b) {
  absl::string_view left = a;
  absl::string_view right = b;
  while (!left.empty() && !right.empty()) {
    if (IsDigit(left[0]) && IsDigit(right[0])) {
      const absl::string_view x = TakeNumber(left);
      const absl::string_view y = TakeNumber(right);
      if (x != y) return x.size() != y.size() ? x.size() < y.size() : x < y;
    } else if (left[0] != right[0]) {
      return static_cast<unsigned char>(left[0]) < static_cast<unsigned char>(right[0]);
    } else {
      left.remove_prefix(1);
      right.remove_prefix(1);
    }
  }
  return left.size() != right.size() ? left.empty() : a < b;
}

}  // namespace muster
