// Answers the store's HTTP requests: checks the caller's access, and picks the response by path.
// `/`, `/healthz`, `/readyz` and `/metrics` are stable interfaces. The paths under `/page/` serve
// the status page, and may change.
//
// The Server owns HttpRoutes. Only the event loop's callbacks may call it.
#pragma once

#include "server/net/access_control.h"
#include "server/net/http_message.h"
#include "server/runtime/engine.h"
#include "server/web/event_log.h"

namespace muster::web {

class HttpRoutes {
 public:
  // If `has_pages` is false, only `/healthz` is served.
  HttpRoutes(const runtime::Engine& engine, const net::AccessControl& access,
             const EventLog& event_log, bool has_pages)
      : engine_(engine), access_(access), event_log_(event_log), has_pages_(has_pages) {}

  net::HttpResponse Respond(const net::HttpRequest& request, const Ip& peer) const;

 private:
  net::HttpResponse Route(const net::HttpRequest& request, const core::Rights& rights) const;

  const runtime::Engine& engine_;
  const net::AccessControl& access_;
  const EventLog& event_log_;
  const bool has_pages_;
};

}  // namespace muster::web
