// The store's pages. Only `/`, `/healthz` and `/metrics` are public; what is under `/page/` may
// change.
#pragma once

#include "server/net/access.h"
#include "server/net/http_message.h"
#include "server/runtime/engine.h"
#include "server/web/chronicle.h"

namespace muster::web {

class Site {
 public:
  // Unless `has_pages`, it serves `/healthz` alone.
  Site(const net::Engine& engine, const net::Access& access, const Chronicle& chronicle,
       bool has_pages)
      : engine_(engine), access_(access), chronicle_(chronicle), has_pages_(has_pages) {}

  net::HttpResponse Respond(const net::HttpRequest& request, const Ip& peer) const;

 private:
  net::HttpResponse Route(const net::HttpRequest& request, const core::Rights& rights) const;

  const net::Engine& engine_;
  const net::Access& access_;
  const Chronicle& chronicle_;
  const bool has_pages_;
};

}  // namespace muster::web
