#include "base/host_ranges.h"

#include <algorithm>
#include <cstdint>
#include <optional>

#include "absl/strings/ascii.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "base/limits.h"

namespace muster {
namespace {

// Names that differ only in one number, which counts up from `first`.
struct HostRange {
  std::string NumberAt(uint64_t index) const {
    return absl::StrFormat("%0*u", static_cast<int>(width), first + index);
  }
  std::string NameAt(uint64_t index) const { return absl::StrCat(before, NumberAt(index), after); }

  absl::string_view before;
  absl::string_view after;
  uint64_t first = 0;
  // Shorter numbers are padded with zeros to this many digits.
  size_t width = 0;
  uint64_t count = 1;
};

std::optional<uint32_t> ParseHostNumber(absl::string_view digits) {
  uint32_t number = 0;
  if (!std::ranges::all_of(digits, absl::ascii_isdigit) || !absl::SimpleAtoi(digits, &number))
    return std::nullopt;
  return number;
}

// Returns the range that starts with `name`, and counts in the number in which `next` differs.
std::optional<HostRange> GuessRange(absl::string_view name, absl::string_view next) {
  auto begin = static_cast<size_t>(std::ranges::mismatch(name, next).in1 - name.begin());
  while (begin > 0 && absl::ascii_isdigit(static_cast<unsigned char>(name[begin - 1]))) --begin;
  const size_t end = std::min(name.find_first_not_of("0123456789", begin), name.size());
  const std::optional<uint32_t> first = ParseHostNumber(name.substr(begin, end - begin));
  if (!first || name.find_first_of("[]") != absl::string_view::npos) return std::nullopt;
  return HostRange{name.substr(0, begin), name.substr(end), *first, end - begin};
}

std::optional<HostRange> ParseRange(absl::string_view entry) {
  const size_t open = entry.find('[');
  const size_t dash = entry.find('-', open);
  const size_t close = entry.find(']', dash);
  if (close == absl::string_view::npos) return std::nullopt;
  const std::optional<uint32_t> first = ParseHostNumber(entry.substr(open + 1, dash - open - 1));
  const std::optional<uint32_t> last = ParseHostNumber(entry.substr(dash + 1, close - dash - 1));
  if (!first || !last || *first > *last) return std::nullopt;
  return HostRange{entry.substr(0, open), entry.substr(close + 1), *first, dash - open - 1,
                   uint64_t{*last} - *first + 1};
}

}  // namespace

std::vector<std::string> FoldHostsInOrder(const std::vector<std::string>& hosts) {
  std::vector<std::string> entries;
  for (size_t i = 0; i < hosts.size();) {
    std::optional<HostRange> range =
        i + 1 < hosts.size() ? GuessRange(hosts[i], hosts[i + 1]) : std::nullopt;
    if (range) {
      while (i + range->count < hosts.size() && range->first + range->count <= UINT32_MAX &&
             hosts[i + range->count] == range->NameAt(range->count)) {
        ++range->count;
      }
      std::string entry = absl::StrCat(range->before, "[", range->NumberAt(0), "-",
                                       range->NumberAt(range->count - 1), "]", range->after);
      if (range->count > 1 && entry.size() <= kNameBytesMax) {
        entries.push_back(std::move(entry));
        i += range->count;
        continue;
      }
    }
    entries.push_back(hosts[i++]);
  }
  return entries;
}

std::vector<std::string> UnfoldHosts(const std::vector<std::string>& entries, size_t count_max) {
  std::vector<std::string> hosts;
  for (const std::string& entry : entries) {
    const std::optional<HostRange> range = ParseRange(entry);
    if (!range || hosts.size() + range->count > count_max) {
      hosts.push_back(entry);
      continue;
    }
    for (uint64_t i = 0; i < range->count; ++i) hosts.push_back(range->NameAt(i));
  }
  return hosts;
}

}  // namespace muster
