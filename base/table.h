// Rows of text in aligned columns.
#pragma once

#include <string>
#include <vector>

namespace muster {

class Table {
 public:
  explicit Table(std::vector<std::string> headings) { Add(std::move(headings)); }

  // Cells are made printable. A row may be shorter than the headings.
  void Add(std::vector<std::string> row);
  // One line per row, each starting with `indent`.
  std::string Render(const std::string& indent = "") const;

 private:
  std::vector<std::vector<std::string>> rows_;
  std::vector<size_t> widths_;
};

}  // namespace muster
