#include "cli/flags/torchrun_rules.h"

#include <algorithm>

#include "absl/strings/str_cat.h"
#include "base/console.h"
#include "base/environment_variables.h"
#include "base/error.h"

namespace muster::cli {
namespace {

using discovery::RendezvousFlags;

// How long torchrun's static backend waits for the nodes.
constexpr absl::Duration kStaticTimeout = absl::Minutes(15);

bool NamesStore(const RendezvousFlags& flags) { return flags.address || Env("MUSTER_ADDR"); }

bool HasSeveralNodes(const RendezvousFlags& flags) {
  return flags.nodes_max > 1 || (flags.nodes_max == 0 && flags.hosts.size() > 1);
}

// Returns whether torchrun would use its static backend. It takes a job of one node with no port
// and no endpoint as --standalone.
bool UsesStaticBackend(const RunRequest& request) {
  const RendezvousFlags& flags = request.rendezvous;
  return flags.is_static && !flags.standalone && !NamesStore(flags) && request.torchrun_style &&
         (flags.endpoint || flags.master_port || HasSeveralNodes(flags));
}

absl::Status ApplyStandalone(RendezvousFlags& flags) {
  if (flags.address) return UsageError("--standalone contradicts --addr");
  if (flags.nodes_min > 1) {
    return UsageError(
        absl::StrCat("--standalone contradicts ", flags.nodes_source, " ", flags.nodes_min));
  }
  flags.nodes_max = flags.nodes_min = 1;
  flags.endpoint.reset();
  return absl::OkStatus();
}

absl::Status ApplyNodeRank(int64_t rank, RunRequest& request) {
  RendezvousFlags& flags = request.rendezvous;
  if (flags.standalone) return absl::OkStatus();
  // Without --nnodes, the size may yet come from a scheduler or from --hosts.
  const bool is_size_open =
      flags.nodes_max == 0 && (flags.is_static || !flags.endpoint || !flags.hosts.empty());
  if (rank >= 0 && (is_size_open || rank < std::max(flags.nodes_max, 1))) {
    flags.node_rank = static_cast<int>(rank);
    return absl::OkStatus();
  }
  const std::string problem = rank < 0 || flags.nodes_max == 0
                                  ? absl::StrCat("node rank ", rank, " is not one of this job's")
                                  : absl::StrCat("node rank ", rank, " contradicts ",
                                                 flags.nodes_source, " ", flags.nodes_max);
  if (flags.is_static && (UsesStaticBackend(request) || NamesStore(flags)))
    return UsageError(problem).Hint("node ranks count from 0");
  PrintWarning(problem + "; it is ignored, as under torchrun");
  return absl::OkStatus();
}

// Each of torchrun's backends reads one key for its timeout. The other key can only make the wait
// longer, so that it breaks no command that torchrun runs.
absl::Duration ChooseTimeout(const TorchrunRendezvous& given, const RunRequest& request) {
  const RendezvousConf& conf = given.conf;
  const absl::Duration usual = request.options.timeout;
  if (given.timeout) return *given.timeout;
  if (UsesStaticBackend(request))
    return conf.timeout.value_or(std::max(kStaticTimeout, conf.join_timeout.value_or(usual)));
  if (given.backend == "c10d")
    return conf.join_timeout.value_or(std::max(usual, conf.timeout.value_or(usual)));
  return conf.join_timeout.value_or(conf.timeout.value_or(usual));
}

}  // namespace

absl::Status ApplyTorchrunRules(const TorchrunRendezvous& given, RunRequest& request) {
  RendezvousFlags& flags = request.rendezvous;
  launcher::Options& options = request.options;
  flags.is_static = given.backend == "static";
  flags.is_host = given.conf.is_host;
  if (flags.standalone) MUSTER_RETURN_IF_ERROR(ApplyStandalone(flags));
  if (flags.endpoint && !flags.address && (given.conf.is_by_file || given.backend == "muster"))
    flags.address = (given.conf.is_by_file ? "file://" : "") + *flags.endpoint;
  // Under c10d, torchrun ignores --master-addr if there is an endpoint, so scripts may pass any
  // value for it.
  if (!flags.is_static && flags.endpoint) flags.master_address.reset();
  if (!given.empty_address_flag.empty() && HasSeveralNodes(flags) && !flags.endpoint &&
      !flags.master_address && !NamesStore(flags)) {
    return UsageError(given.empty_address_flag + " is empty, so the nodes have no place to meet")
        .Hint(kEmptyValueHint);
  }
  if (given.node_rank) MUSTER_RETURN_IF_ERROR(ApplyNodeRank(*given.node_rank, request));

  const bool uses_static = UsesStaticBackend(request);
  options.master_port = flags.master_port;
  if (uses_static && flags.endpoint) {
    const absl::StatusOr<Endpoint> endpoint = Endpoint::Parse(*flags.endpoint, 0);
    if (!endpoint.ok()) return Error(endpoint.status()).During("--rdzv-endpoint");
    options.master_port = endpoint->port;
  }
  if (options.master_port == 0) options.master_port.reset();
  if (!flags.standalone && (uses_static || !flags.is_static)) options.elastic_id = "none";
  options.master_port_may_change = flags.standalone || !flags.is_static;
  options.rank_zero_hosts_store = !uses_static && Env("TORCH_DISABLE_SHARE_RDZV_TCP_STORE") == "1";
  options.timeout = ChooseTimeout(given, request);
  options.last_call = given.conf.last_call_timeout.value_or(options.last_call);
  return absl::OkStatus();
}

}  // namespace muster::cli
