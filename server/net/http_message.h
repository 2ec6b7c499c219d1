// As much of HTTP/1 as a read-only page needs: a request's head in, a whole response out.
#pragma once

#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "absl/strings/string_view.h"

namespace muster::net {

inline constexpr size_t kHttpHeadBytesMax = 8192;

struct HttpRequest {
  // Whether `bytes` hold the empty line that ends a head.
  static bool IsComplete(absl::string_view bytes);
  // Nothing if it is not HTTP/1.
  static std::optional<HttpRequest> Parse(absl::string_view head);

  // The decoded value of a query parameter.
  std::optional<std::string> Parameter(absl::string_view name) const;

  std::string method;
  std::string path;
  std::string query;
  std::string authorization = {};
  std::string host = {};
  // Of its connection. The certificate is one that the store trusts.
  bool encrypted = false;
  bool has_certificate = false;
};

struct HttpResponse {
  std::string Encode(bool with_body) const;

  std::string status = "200 OK";
  std::string body = {};
  std::string content_type = "text/plain; charset=utf-8";
  // Each value must be printable.
  std::vector<std::pair<std::string, std::string>> headers = {};
};

}  // namespace muster::net
