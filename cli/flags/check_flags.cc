#include "cli/flags/check_flags.h"

#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/strip.h"
#include "base/byte_size.h"
#include "base/environment_variables.h"
#include "base/error.h"
#include "base/host_file.h"
#include "base/limits.h"
#include "base/message_text.h"
#include "base/parse_integer.h"
#include "base/time.h"
#include "cli/flags/credential_flags.h"
#include "cli/flags/hosting_flags.h"

namespace muster::cli {
namespace {

using Backend = check::Options::Backend;

constexpr int kWorkersMax = 1024;
constexpr int kIterationsMax = 1'000'000;
constexpr uint64_t kBytesMax = uint64_t{32} << 30;

void DeclareSize(Parser& parser, const std::string& names, std::optional<uint64_t>& target,
                 const std::string& help) {
  parser.Option(names, "BYTES", help, [&target](const std::string& text) -> absl::Status {
    MUSTER_ASSIGN_OR_RETURN(const uint64_t bytes, ParseBytes(text));
    target = bytes;
    if (bytes > 0 && bytes <= kBytesMax) return absl::OkStatus();
    return UsageError("it must be from 1 byte to " + FormatBytes(kBytesMax));
  });
}

void DeclareRendezvousFlags(Parser& parser, CheckRequest& request) {
  discovery::RendezvousFlags& rendezvous = request.rendezvous;
  parser.Option(
      "--nnodes", "N", "How many nodes take part (default: the scheduler's, or --hosts, else 1)",
      [&rendezvous](const std::string& value) { return TakeNodes(value, "--nnodes", rendezvous); });
  parser.Option("--hosts", "LIST|FILE",
                "The nodes expected, such as gpu-[01-04] or an MPI host file",
                [&request](const std::string& list) {
                  MUSTER_ASSIGN_OR_RETURN(request.logins, ReadLogins(list));
                  request.rendezvous.hosts = HostsOf(request.logins);
                  return absl::OkStatus();
                });
  parser.Switch("--ssh", request.ssh, "Run the check on all of --hosts, through ssh");
  parser.Text("--addr", "HOST[:PORT]", rendezvous.address,
              "The store, or file:///shared/path (default: MUSTER_ADDR)");
  parser.Text("--job", "NAME", rendezvous.job,
              "The job (default: MUSTER_JOB, else the scheduler's)");
  parser.Text("--master-addr", "HOST", rendezvous.master_address,
              "The node that hosts the store, as for `muster run`");
  parser.Integer("--master-port", rendezvous.master_port, 1, UINT16_MAX,
                 "Its port (default: 29500)");
  parser.Integer("--node-rank", rendezvous.node_rank, 0, kWorldSizeMax,
                 "Makes node 0 the one that hosts it");
  parser.Text("--rdzv-endpoint", "HOST[:PORT]", rendezvous.endpoint,
              "The same as --master-addr and --master-port");
  parser.Option(
      "--allow", "CIDR", "Addresses that a store hosted here admits without a token",
      [&rendezvous](const std::string& value) { return TakeAllowed(value, rendezvous.allow); });
  parser.Option("--silence-limit", "TIME",
                "When a store hosted here gives a node up (default: 30s)",
                [&rendezvous](const std::string& value) {
                  MUSTER_ASSIGN_OR_RETURN(rendezvous.silence_limit, ParseSilenceLimit(value));
                  return absl::OkStatus();
                });
  DeclareCredentialFlags(parser, rendezvous.credentials);
}

// Reads torchrun's PET_ variables, with which Kubeflow describes a job. Flags override them.
absl::Status ReadTorchrunVariables(discovery::RendezvousFlags& rendezvous) {
  if (const auto nodes = Env("PET_NNODES"))
    MUSTER_RETURN_IF_ERROR(TakeNodes(*nodes, "PET_NNODES", rendezvous));
  rendezvous.master_address = Env("PET_MASTER_ADDR");
  rendezvous.endpoint = Env("PET_RDZV_ENDPOINT");
  rendezvous.job = Env("PET_RDZV_ID");
  rendezvous.is_static = Env("PET_RDZV_BACKEND").value_or("static") == "static";
  for (const auto& [name, target] : {std::pair("PET_MASTER_PORT", &rendezvous.master_port),
                                     std::pair("PET_NODE_RANK", &rendezvous.node_rank)}) {
    if (const auto text = Env(name)) {
      MUSTER_ASSIGN_OR_RETURN(*target, ParseInteger(*text, name, 0, UINT16_MAX));
    }
  }
  return absl::OkStatus();
}

void DeclareTestFlags(Parser& parser, check::Options& options) {
  parser.Integer("--nproc-per-node", options.workers, 1, kWorkersMax,
                 "Workers on this node (default: one per GPU, else one)");
  parser.Option("--backend", "NAME", "nccl, tcp, or auto: NCCL unless no node has a GPU (default)",
                [&options](const std::string& name) -> absl::Status {
                  if (name != "auto" && name != "nccl" && name != "tcp") {
                    return UsageError("--backend must be auto, nccl or tcp, not " + Quoted(name))
                        .About("--backend");
                  }
                  options.backend = name == "auto"  ? Backend::kAuto
                                    : name == "tcp" ? Backend::kTcp
                                                    : Backend::kNccl;
                  return absl::OkStatus();
                });
  parser.Switch("--share-gpus", options.share_gpus,
                "Let workers outnumber GPUs; tests correctness only");
  parser.Option("--nccl-lib", "FILE",
                "The libnccl to test (default: the one that training would load)",
                [&options](const std::string& path) -> absl::Status {
                  if (!IsUtf8(path)) return UsageError("the path is not UTF-8 text");
                  options.nccl_path = path;
                  return absl::OkStatus();
                });
  parser.Switch("--deep", options.deep,
                "Also load each GPU and test its memory and copies; about a minute more");
  parser.Switch("--allow-uneven", options.allow_uneven,
                "Accept nodes with fewer GPUs, RDMA ports or NVLinks than the others");
  parser.Switch("--all-pairs", options.all_pairs,
                "Test every link, in about as many rounds as there are nodes");
  parser.Option(
      "--min-busbw", "GB/S",
      "Call a test slow below this bus bandwidth (default: from the links' rating)",
      [&options](const std::string& text) -> absl::Status {
        double floor = 0;
        if (!absl::SimpleAtod(absl::StripSuffix(text, "GB/s"), &floor) ||
            !(floor > 0 && floor < 1e6)) {
          return UsageError("--min-busbw must be a number above zero, not " + Quoted(text))
              .About("--min-busbw");
        }
        options.busbw_min = floor;
        return absl::OkStatus();
      });
  DeclareSize(parser, "-e,--size", options.bytes,
              "The buffer for each collective (default: 512M on NCCL, 4M on TCP)");
  parser.Integer("-n,--iterations", options.iterations, 1, kIterationsMax,
                 "Timed runs of each (default: 20 on NCCL, 5 on TCP)");
  parser.Option("--test-timeout", "TIME",
                "How long one test may take (default: 2m on NCCL, 60s on TCP)",
                [&options](const std::string& text) {
                  MUSTER_ASSIGN_OR_RETURN(options.test_timeout, ParseDuration(text));
                  return absl::OkStatus();
                });
}

// Fills in the sizes of the sweep. For example, `-b 8 -e 64 -f 2` gives 8, 16, 32 and 64 bytes.
absl::Status PlanSweep(std::optional<uint64_t> smallest, std::optional<int> factor,
                       check::Options& options) {
  if (!smallest)
    return factor ? UsageError("-f needs -b, the size to start from") : absl::OkStatus();
  options.sweep = {*smallest};
  const uint64_t largest = options.BytesOn(options.backend != Backend::kTcp);
  if (*smallest > largest) {
    return UsageError(
        absl::StrCat("-b, ", FormatBytes(*smallest), ", is above -e, ", FormatBytes(largest)));
  }
  const auto step = static_cast<uint64_t>(factor.value_or(2));
  while (options.sweep.back() * step <= largest)
    options.sweep.push_back(options.sweep.back() * step);
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<CheckRequest> ParseCheckFlags(Invocation& invocation) {
  Parser parser(
      invocation,
      {"",
       "Tests each node alone, then pairs, then the whole group, and names the bad node, link or\n"
       "GPU. Without GPUs it does the same over TCP. Run it on every node, in any order.",
       "muster check\nmuster check --nnodes 4 --require-gpus 8 --addr 10.0.0.5\n"
       "muster check --ssh --hosts hosts.txt\n"
       "srun muster check -b 8 -e 8G -f 2 --report check.html --bad-hosts exclude.txt"});
  CheckRequest request;
  check::Options& options = request.options;
  std::optional<int> required_gpus;
  std::optional<int> factor;
  std::optional<uint64_t> smallest;
  MUSTER_RETURN_IF_ERROR(ReadTorchrunVariables(request.rendezvous));
  DeclareRendezvousFlags(parser, request);
  parser.Option("--timeout", "TIME",
                absl::StrCat("How long to wait for the store and the other nodes (default: ",
                             DescribeDuration(kDefaultTimeout), ")"),
                [&request](const std::string& text) {
                  MUSTER_ASSIGN_OR_RETURN(request.timeout, ParseDuration(text));
                  return absl::OkStatus();
                });
  parser.Integer("--require-gpus", required_gpus, 0, kWorkersMax,
                 "Fail if this node has fewer usable GPUs");
  DeclareTestFlags(parser, options);
  DeclareSize(parser, "-b,--sweep-from", smallest,
              "Also time all-reduce at sizes from this one up to -e");
  parser.Integer("-f,--sweep-factor", factor, 2, 1024, "The step between those sizes (default: 2)");
  parser.Text("--report", "FILE.html", request.page,
              "Also write the report as a page, with a heat map");
  parser.Text("--good-hosts", "FILE", request.good_hosts,
              "Write the hosts to use, for `sbatch --nodelist`");
  parser.Text("--bad-hosts", "FILE", request.bad_hosts,
              "Write the hosts to avoid, for `sbatch --exclude`");
  parser.Json();
  MUSTER_RETURN_IF_ERROR(parser.Parse(0, 0).status());

  options.required_gpus = required_gpus.value_or(0);
  if (options.backend == Backend::kTcp && options.required_gpus > 0) {
    return UsageError("--require-gpus contradicts --backend tcp, which does not look at GPUs");
  }
  if (options.backend == Backend::kTcp && options.deep) {
    return UsageError("--deep contradicts --backend tcp, which does not look at GPUs");
  }
  if (request.rendezvous.job == "") return UsageError("--job: the name is empty");
  MUSTER_RETURN_IF_ERROR(PlanSweep(smallest, factor, options));
  return request;
}

}  // namespace muster::cli
