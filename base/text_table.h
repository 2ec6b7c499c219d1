// Lays out rows of text in aligned columns, for printing.
//
// The caller owns its Table, which is not thread-safe.
#pragma once

#include <string>
#include <vector>

namespace muster {

class Table {
 public:
  explicit Table(std::vector<std::string> headings) { Add(std::move(headings)); }

  // Appends a row, and escapes its cells with Printable(). It may have fewer cells than the
  // headings.
  void Add(std::vector<std::string> row);
  // Returns one line for the headings and one for each row, each starting with `indent`.
  std::string Render(const std::string& indent = "") const;

 private:
  std::vector<std::vector<std::string>> rows_;
  std::vector<size_t> widths_;
};

}  // namespace muster
