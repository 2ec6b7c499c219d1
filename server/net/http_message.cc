#include "server/net/http_message.h"

#include <charconv>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"

namespace muster::net {
namespace {

using Halves = std::pair<absl::string_view, absl::string_view>;

Halves SplitAt(absl::string_view text, char separator) {
  return absl::StrSplit(text, absl::MaxSplits(separator, 1));
}

std::string PercentDecoded(absl::string_view text) {
  std::string decoded;
  for (size_t i = 0; i < text.size(); ++i) {
    unsigned char byte = 0;
    if (const char* digits = text.data() + i + 1;
        text[i] == '%' && i + 2 < text.size() &&
        std::from_chars(digits, digits + 2, byte, 16).ptr == digits + 2) {
      decoded += static_cast<char>(byte);
      i += 2;
    } else {
      decoded += text[i] == '+' ? ' ' : text[i];
    }
  }
  return decoded;
}

}  // namespace

bool HttpRequest::IsComplete(absl::string_view bytes) {
  return absl::StrContains(bytes, "\n\r\n") || absl::StrContains(bytes, "\n\n");
}

std::optional<HttpRequest> HttpRequest::Parse(absl::string_view head) {
  const auto [first_line, rest] = SplitAt(head, '\n');
  const std::vector<absl::string_view> words = absl::StrSplit(first_line, ' ');
  if (words.size() != 3 || !absl::StartsWith(words[2], "HTTP/1.")) return std::nullopt;
  const auto [path, query] = SplitAt(words[1], '?');
  HttpRequest request = {std::string(words[0]), std::string(path), std::string(query)};
  for (const absl::string_view line : absl::StrSplit(rest, '\n')) {
    if (absl::StripAsciiWhitespace(line).empty()) break;
    const auto [name, value] = SplitAt(line, ':');
    const std::string text(absl::StripAsciiWhitespace(value));
    if (absl::EqualsIgnoreCase(name, "Authorization")) request.authorization = text;
    if (absl::EqualsIgnoreCase(name, "Host")) request.host = text;
  }
  return request;
}

std::optional<std::string> HttpRequest::Parameter(absl::string_view name) const {
  for (const absl::string_view pair : absl::StrSplit(query, '&')) {
    if (const auto [key, value] = SplitAt(pair, '='); key == name) return PercentDecoded(value);
  }
  return std::nullopt;
}

std::string HttpResponse::Encode(bool with_body) const {
  std::string bytes = absl::StrCat("HTTP/1.1 ", status, "\r\n");
  for (const auto& [name, value] : headers) absl::StrAppend(&bytes, name, ": ", value, "\r\n");
  absl::StrAppend(&bytes, "Content-Type: ", content_type, "\r\nContent-Length: ", body.size(),
                  "\r\nCache-Control: no-store\r\nX-Content-Type-Options: nosniff"
                  "\r\nConnection: close\r\n\r\n");
  return with_body ? bytes + body : bytes;
}

}  // namespace muster::net
