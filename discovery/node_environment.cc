#include "discovery/node_environment.h"

#include "base/file_io.h"
#include "base/this_host.h"

namespace muster::discovery {

NodeEnvironment ReadNodeEnvironment(const Credentials& credentials) {
  NodeEnvironment environment = {.variables = Variables::OfThisProcess(),
                                 .host_name = HostName(),
                                 .token = FindToken(credentials.token, credentials.token_source)};
  if (environment.variables.Get("JOB_COMPLETION_INDEX")) {
    environment.hosts_file = ReadFile("/etc/hosts").value_or("");
  }
  return environment;
}

}  // namespace muster::discovery
