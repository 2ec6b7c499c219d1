// Parses the head of an HTTP/1 request and encodes a response, which is all the HTTP that read-only
// pages need.
//
// These are plain values with pure functions, so any thread may use them.
#pragma once

#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "absl/strings/string_view.h"

namespace muster::net {

inline constexpr size_t kHttpHeadBytesMax = 8192;

struct HttpRequest {
  // Returns whether `bytes` contain the empty line that ends a request's head.
  static bool IsComplete(absl::string_view bytes);
  // Returns nullopt if `head` is not an HTTP/1 request.
  static std::optional<HttpRequest> Parse(absl::string_view head);

  // Returns the percent-decoded value of a query parameter, or nullopt if it is absent.
  std::optional<std::string> Parameter(absl::string_view name) const;

  std::string method;
  std::string path;
  std::string query;
  std::string authorization = {};
  std::string host = {};
  // Whether the request came over TLS, and with a client certificate that the store trusts.
  // HttpServer sets these.
  bool encrypted = false;
  bool has_certificate = false;
};

struct HttpResponse {
  std::string Encode(bool with_body) const;

  std::string status = "200 OK";
  std::string body = {};
  std::string content_type = "text/plain; charset=utf-8";
  // Extra headers, as names and values. They are not escaped, so each value must be printable.
  std::vector<std::pair<std::string, std::string>> headers = {};
};

}  // namespace muster::net
