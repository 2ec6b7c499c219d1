#include "check/check.h"

#include "base/error.h"
#include "base/host_list.h"
#include "base/text.h"
#include "base/this_host.h"
#include "check/render.h"
#include "cli/client_flags.h"
#include "cli/commands.h"
#include "cli/output.h"
#include "proto/messages.h"
#include "server/server.h"

namespace muster::cli {
namespace {

using Backend = check::Options::Backend;

constexpr int kWorkersMax = 1024;
constexpr int kIterationsMax = 1'000'000;
constexpr uint64_t kBytesMax = uint64_t{32} << 30;

void DeclareTestFlags(Parser& parser, check::Options& options) {
  parser.Option("--backend", "NAME", "nccl, tcp, or auto: NCCL unless no node has a GPU (default)",
                [&options](const std::string& name) -> absl::Status {
                  if (name != "auto" && name != "nccl" && name != "tcp") {
                    return UsageError("--backend must be auto, nccl or tcp, not " + Quoted(name));
                  }
                  options.backend = Backend::kAuto;
                  if (name != "auto")
                    options.backend = name == "tcp" ? Backend::kTcp : Backend::kNccl;
                  return absl::OkStatus();
                });
  parser.Switch("--share-gpus", options.share_gpus,
                "Let workers outnumber GPUs; tests correctness only");
  parser.Option("--nccl-lib", "FILE",
                "The libnccl to test (default: the Python environment's, else the loader's)",
                [&options](const std::string& path) -> absl::Status {
                  if (!IsUtf8(path)) return UsageError("the path is not UTF-8 text");
                  options.nccl_path = path;
                  return absl::OkStatus();
                });
  parser.Option("--size", "BYTES",
                "The buffer for each collective (default: 32M on NCCL, 4M on TCP)",
                [&options](const std::string& text) -> absl::Status {
                  MUSTER_ASSIGN_OR_RETURN(options.bytes, ParseBytes(text));
                  if (*options.bytes > 0 && *options.bytes <= kBytesMax) return absl::OkStatus();
                  return UsageError("--size must be from 1 byte to " + FormatBytes(kBytesMax));
                });
  parser.Integer("--iterations", options.iterations, 1, kIterationsMax,
                 "Timed runs of each (default: 20 on NCCL, 5 on TCP)");
  parser.Duration("--test-timeout", options.test_timeout, "How long the self-test may take");
}

}  // namespace

absl::StatusOr<int> Check(Invocation& invocation) {
  Parser parser(
      invocation,
      {"",
       "Starts a worker for each GPU, has them meet and swap an NCCL id, and verifies and times "
       "four\n"
       "collectives. Without GPUs it does the same over TCP. Run it on every node, in any order.",
       "muster check\nmuster check --nnodes 4 --require-gpus 8 --addr 10.0.0.5"});
  check::Options options;
  std::optional<int> nodes;
  std::optional<int> required_gpus;
  parser.Integer("--nnodes", nodes, 1, kWorldSizeMax,
                 "How many nodes take part (default: 1, or the number of --hosts)");
  parser.Option("--hosts", "LIST",
                "The nodes expected, such as gpu-[01-04], so that absent ones are named",
                [&options](const std::string& list) {
                  MUSTER_ASSIGN_OR_RETURN(options.hosts, ExpandHosts(list));
                  return absl::OkStatus();
                });
  parser.Integer("--nproc-per-node", options.workers, 1, kWorkersMax,
                 "Workers on this node (default: one per GPU, else one)");
  parser.Integer("--require-gpus", required_gpus, 0, kWorkersMax,
                 "Fail if this node has fewer usable GPUs");
  DeclareTestFlags(parser, options);
  const ClientFlags flags(parser, "the store and the other nodes");
  MUSTER_RETURN_IF_ERROR(parser.Parse(0, 0).status());

  options.nodes = nodes.value_or(std::max(static_cast<int>(options.hosts.size()), 1));
  options.required_gpus = required_gpus.value_or(0);
  options.roll_call_timeout = flags.timeout;
  options.job = flags.job.value_or(JobFromEnvironment().value_or("default"));
  options.address = flags.address.value_or("");
  if (options.backend == Backend::kTcp && options.required_gpus > 0) {
    return UsageError("--require-gpus contradicts --backend tcp, which does not look at GPUs");
  }

  std::unique_ptr<Server> embedded;
  if (!flags.address && !Env("MUSTER_ADDR")) {
    if (options.nodes > 1) {
      return UsageError("several nodes need a store to meet at")
          .Hint(
              "run `muster serve` on one host, and pass the address that it prints as --addr or "
              "MUSTER_ADDR");
    }
    MUSTER_ASSIGN_OR_RETURN(embedded, Server::Start({.bind = Ip::Loopback(), .port = 0}));
    options.address = Endpoint{Ip::Loopback().ToString(), embedded->port()}.ToString();
  }
  MUSTER_ASSIGN_OR_RETURN(const check::Report report, check::RunCheck(options));
  MUSTER_RETURN_IF_ERROR(Print(invocation.json ? ToJson(report) + "\n" : check::Render(report)));
  return report.passed() ? 0 : 1;
}

}  // namespace muster::cli
