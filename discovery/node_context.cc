#include "discovery/node_context.h"

#include "base/fd.h"
#include "base/this_host.h"

namespace muster::discovery {

NodeContext ReadNodeContext(const Credentials& credentials) {
  NodeContext context = {.variables = Variables::OfThisProcess(),
                         .host_name = HostName(),
                         .token = FindToken(credentials.token, credentials.token_source)};
  if (context.variables.Get("JOB_COMPLETION_INDEX")) {
    context.hosts_file = ReadFile("/etc/hosts").value_or("");
  }
  return context;
}

}  // namespace muster::discovery
