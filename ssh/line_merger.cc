#include "ssh/line_merger.h"

#include <utility>

#include "absl/strings/str_cat.h"

namespace muster::ssh {
namespace {

// A longer line is written in pieces, so that output without line breaks cannot fill the memory.
constexpr size_t kHeldBytesMax = size_t{1} << 20;

}  // namespace

std::string LineMerger::Add(size_t host, absl::string_view bytes) {
  std::string& held = held_[host];
  // What is held has no line break.
  size_t last_break = bytes.find_last_of("\r\n");
  if (last_break != std::string::npos) last_break += held.size();
  absl::StrAppend(&held, bytes);
  size_t count = last_break + 1;
  const bool is_redrawn =
      last_break == std::string::npos ? open_host_ == host : held[last_break] == '\r';
  if (is_redrawn || held.size() - count > kHeldBytesMax) count = held.size();
  std::string ready = held.substr(0, count);
  held.erase(0, count);
  return Emit(host, std::move(ready));
}

std::string LineMerger::End(size_t host) { return Emit(host, std::exchange(held_[host], "")); }

std::string LineMerger::StartLine() { return std::exchange(open_host_, std::nullopt) ? "\n" : ""; }

std::string LineMerger::Emit(size_t host, std::string bytes) {
  if (bytes.empty()) return bytes;
  // One host's progress bar may be drawn over another's, as two workers' bars are on one host.
  const bool draws_over = is_open_line_redrawn_ && bytes.front() == '\r';
  if (open_host_ != host && !draws_over) bytes.insert(0, StartLine());
  open_host_ = bytes.back() == '\n' ? std::nullopt : std::optional(host);
  const size_t last_break = bytes.find_last_of("\r\n");
  if (last_break != std::string::npos) is_open_line_redrawn_ = bytes[last_break] == '\r';
  return bytes;
}

}  // namespace muster::ssh
