#include "base/text_table.h"

#include <algorithm>

#include "absl/strings/ascii.h"
#include "base/message_text.h"

namespace muster {
namespace {

// A cell that is wider than this overflows its column, rather than widening it in every row.
constexpr size_t kWidthMax = 48;

}  // namespace

void Table::Add(std::vector<std::string> row) {
  widths_.resize(std::max(widths_.size(), row.size()));
  for (size_t i = 0; i < row.size(); ++i) {
    row[i] = Printable(row[i]);
    if (row[i].size() <= kWidthMax) widths_[i] = std::max(widths_[i], row[i].size());
  }
  rows_.push_back(std::move(row));
}

std::string Table::Render(const std::string& indent) const {
  std::string text;
  for (const std::vector<std::string>& row : rows_) {
    std::string line = indent;
    for (size_t i = 0; i < row.size(); ++i) {
      line += row[i] + std::string(widths_[i] - std::min(widths_[i], row[i].size()) + 2, ' ');
    }
    absl::StripTrailingAsciiWhitespace(&line);
    text += line + "\n";
  }
  return text;
}

}  // namespace muster
