#include "base/host_list.h"

#include <algorithm>
#include <cstdint>
#include <optional>

#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "base/error.h"
#include "base/limits.h"
#include "base/message_text.h"
#include "base/natural_order.h"

namespace muster {
namespace {

constexpr absl::string_view kDigits = "0123456789";
constexpr size_t kNumberDigitsMax = 18;

using Names = std::vector<std::string>;

std::string Padded(uint64_t number, size_t width) {
  return absl::StrFormat("%0*u", static_cast<int>(width), number);
}

std::optional<uint64_t> ParseDigits(absl::string_view digits) {
  uint64_t number = 0;
  if (digits.size() > kNumberDigitsMax ||
      digits.find_first_not_of(kDigits) != absl::string_view::npos ||
      !absl::SimpleAtoi(digits, &number)) {
    return std::nullopt;
  }
  return number;
}

// Expands "01-03,7" to 01, 02, 03 and 7. Returns nullopt if the group is malformed or too large.
std::optional<Names> ExpandGroup(absl::string_view group) {
  Names numbers;
  for (const absl::string_view range : absl::StrSplit(group, ',')) {
    const std::vector<absl::string_view> ends = absl::StrSplit(range, absl::MaxSplits('-', 1));
    const std::optional<uint64_t> first = ParseDigits(ends.front());
    const std::optional<uint64_t> last = ParseDigits(ends.back());
    if (!first || !last || *first > *last || *last - *first + numbers.size() >= kWorldSizeMax) {
      return std::nullopt;
    }
    for (uint64_t n = *first; n <= *last; ++n) numbers.push_back(Padded(n, ends.front().size()));
  }
  return numbers;
}

// Removes one name, with its bracketed groups, from the front of `list`, and returns its expansion.
// Returns nullopt if it is malformed or too large.
std::optional<Names> TakeName(absl::string_view& list) {
  Names names = {""};
  while (true) {
    const absl::string_view literal = list.substr(0, list.find_first_of("[], \t\r\n"));
    if (names.back().size() + literal.size() > kNameBytesMax) return std::nullopt;
    for (std::string& name : names) absl::StrAppend(&name, literal);
    list.remove_prefix(literal.size());
    if (absl::StartsWith(list, "]")) return std::nullopt;
    if (!absl::StartsWith(list, "[")) return names;

    const size_t close = list.find(']');
    if (close == absl::string_view::npos) return std::nullopt;
    const std::optional<Names> numbers = ExpandGroup(list.substr(1, close - 1));
    if (!numbers || names.size() * numbers->size() > kWorldSizeMax) return std::nullopt;
    list.remove_prefix(close + 1);
    Names longer;
    for (const std::string& name : names) {
      for (const std::string& number : *numbers) longer.push_back(name + number);
    }
    names = std::move(longer);
  }
}

struct NumberedName {
  absl::string_view stem;
  absl::string_view digits;
};

// Splits "gpu-07" into "gpu-" and "07".
NumberedName SplitNumber(absl::string_view host) {
  const size_t stem_size = host.find_last_not_of(kDigits) + 1;
  if (host.size() - stem_size > kNumberDigitsMax) return {host, ""};
  return {host.substr(0, stem_size), host.substr(stem_size)};
}

// Folds 1, 2 and 5 into "1-2,5".
std::string FoldNumbers(const std::vector<absl::string_view>& numbers) {
  Names ranges;
  for (size_t i = 0; i < numbers.size();) {
    const uint64_t first = ParseDigits(numbers[i]).value_or(0);
    size_t count = 1;
    while (i + count < numbers.size() &&
           numbers[i + count] == Padded(first + count, numbers[i].size())) {
      ++count;
    }
    ranges.emplace_back(numbers[i]);
    if (count > 1) absl::StrAppend(&ranges.back(), "-", numbers[i + count - 1]);
    i += count;
  }
  return absl::StrJoin(ranges, ",");
}

}  // namespace

absl::StatusOr<Names> ExpandHosts(absl::string_view list) {
  Names hosts;
  for (absl::string_view rest = list;;) {
    rest.remove_prefix(std::min(rest.find_first_not_of(", \t\r\n"), rest.size()));
    if (rest.empty()) return hosts;
    const std::optional<Names> names = TakeName(rest);
    if (!names || hosts.size() + names->size() > kWorldSizeMax) {
      return UsageError(absl::StrCat(Quoted(list), " is not a list of hosts"))
          .Hint("write it like gpu-[01-04],login");
    }
    hosts.insert(hosts.end(), names->begin(), names->end());
  }
}

std::string FoldHosts(Names hosts) {
  std::sort(hosts.begin(), hosts.end(), NaturalLess);
  hosts.erase(std::unique(hosts.begin(), hosts.end()), hosts.end());
  Names parts;
  for (size_t i = 0; i < hosts.size();) {
    const NumberedName head = SplitNumber(hosts[i]);
    std::vector<absl::string_view> numbers = {head.digits};
    while (!head.digits.empty() && i + numbers.size() < hosts.size()) {
      const NumberedName next = SplitNumber(hosts[i + numbers.size()]);
      if (next.stem != head.stem || next.digits.empty()) break;
      numbers.push_back(next.digits);
    }
    parts.push_back(numbers.size() == 1 ? hosts[i]
                                        : absl::StrCat(head.stem, "[", FoldNumbers(numbers), "]"));
    i += numbers.size();
  }
  return absl::StrJoin(parts, ",");
}

absl::string_view ShortHostName(absl::string_view host) {
  const bool is_ip = host.find_first_not_of("0123456789.") == absl::string_view::npos ||
                     absl::StrContains(host, ':');
  return is_ip ? host : host.substr(0, host.find('.'));
}

}  // namespace muster
