#include "server/web/site.h"

#include "absl/strings/str_cat.h"
#include "server/web/assets.h"
#include "server/web/metrics.h"
#include "server/web/overview.h"

namespace muster::web {

net::HttpResponse Site::Respond(const net::HttpRequest& request, const Ip& peer) const {
  if (request.method != "GET" && request.method != "HEAD") {
    return {.status = "405 Method Not Allowed",
            .body = "these pages are read-only; use GET\n",
            .headers = {{"Allow", "GET, HEAD"}}};
  }
  if (request.path == "/healthz") return {.body = "ok\n"};
  if (!has_pages_) return {"404 Not Found", "this store serves PyTorch and /healthz alone\n"};
  const absl::Status admitted = access_.CheckHttp(peer, request.authorization);
  if (admitted.ok()) return Route(request);
  if (!access_.has_token()) return {"403 Forbidden", absl::StrCat(admitted.message(), "\n")};
  return {.status = "401 Unauthorized",
          .body =
              "this needs the store's token: send `Authorization: Bearer TOKEN`, or give it to "
              "a browser as the password\n",
          .headers = {{"WWW-Authenticate", "Basic realm=\"muster\""}}};
}

net::HttpResponse Site::Route(const net::HttpRequest& request) const {
  if (request.path == "/") {
    return {.body = kPageHtml,
            .content_type = "text/html; charset=utf-8",
            .headers = {{"Content-Security-Policy",
                         "default-src 'self'; img-src data:; frame-ancestors 'none'"}}};
  }
  if (request.path == "/page/style.css") return {.body = kPageCss, .content_type = "text/css"};
  if (request.path == "/page/script.js") {
    return {.body = kPageJs, .content_type = "text/javascript; charset=utf-8"};
  }
  if (request.path == "/page/data") {
    return {.body = RenderOverview(engine_.store(), chronicle_, request.Parameter("job")),
            .content_type = "application/json"};
  }
  if (request.path == "/metrics") {
    return {.body = RenderMetrics(engine_, chronicle_),
            .content_type = "text/plain; version=0.0.4; charset=utf-8"};
  }
  return {"404 Not Found", "this is a muster store; its pages are /, /healthz and /metrics\n"};
}

}  // namespace muster::web
