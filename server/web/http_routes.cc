#include "server/web/http_routes.h"

#include "absl/strings/str_cat.h"
#include "server/web/metrics.h"
#include "server/web/status_page_assets.h"
#include "server/web/status_page_data.h"

namespace muster::web {

net::HttpResponse HttpRoutes::Respond(const net::HttpRequest& request, const Ip& peer) const {
  if (request.method != "GET" && request.method != "HEAD") {
    return {.status = "405 Method Not Allowed",
            .body = "these pages are read-only; use GET\n",
            .headers = {{"Allow", "GET, HEAD"}}};
  }
  if (request.path == "/healthz") return {.body = "ok\n"};
  if (request.path == "/readyz" && engine_.is_active()) return {.body = "ok\n"};
  if (request.path == "/readyz") return {"503 Service Unavailable", "this store is a standby\n"};
  if (!has_pages_) return {"404 Not Found", "this store serves PyTorch and /healthz alone\n"};
  // This is a 403 because a 401 would make a browser ask for the token and send it unencrypted.
  if (access_.has_tls() && !request.encrypted) {
    return {"403 Forbidden", "this store speaks TLS; use https:// in place of http://\n"};
  }
  const absl::StatusOr<core::Rights> rights = access_.CheckHttp(peer, request);
  if (rights.ok()) return Route(request, *rights);
  return {.status = "401 Unauthorized",
          .body = absl::StrCat(rights.status().message(), "\n"),
          .headers = {{"WWW-Authenticate", "Basic realm=\"muster\""}}};
}

net::HttpResponse HttpRoutes::Route(const net::HttpRequest& request,
                                    const core::Rights& rights) const {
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
    return {.body = RenderStatusPageData(engine_, event_log_, rights, request.Parameter("job")),
            .content_type = "application/json"};
  }
  if (request.path == "/metrics") {
    if (!rights.job.empty()) {
      return {"403 Forbidden", absl::StrCat(OutsideTokensJob(rights.job, "").message(), "\n")};
    }
    return {.body = RenderMetrics(engine_, event_log_),
            .content_type = "text/plain; version=0.0.4; charset=utf-8"};
  }
  return {"404 Not Found",
          "this is a muster store; its pages are /, /healthz, /readyz and /metrics\n"};
}

}  // namespace muster::web
