#include "cli/flags/run_flags.h"

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "base/byte_size.h"
#include "base/console.h"
#include "base/environment_variables.h"
#include "base/error.h"
#include "base/host_file.h"
#include "base/limits.h"
#include "base/message_text.h"
#include "base/parse_integer.h"
#include "base/time.h"
#include "cli/flags/credential_flags.h"
#include "cli/flags/hosting_flags.h"
#include "cli/flags/run_flag_values.h"
#include "cli/flags/torchrun_parser.h"
#include "cli/flags/torchrun_rules.h"
#include "cli/flags/typing_mistakes.h"

namespace muster::cli {
namespace {

using launcher::Program;
using launcher::StreamChoice;
using Take = decltype(RunFlag::take);
using Text = const std::string&;

template <typename Target>
Take TakeText(Target& target) {
  return [&target](Text value, Text /*source*/) {
    if (!value.empty()) target = value;
    return absl::OkStatus();
  };
}

Take TakeRequiredText(std::optional<std::string>& target) {
  return [&target](Text value, Text /*source*/) -> absl::Status {
    target = value;
    return value.empty() ? UsageError("the value is empty") : absl::OkStatus();
  };
}

template <typename Target>
Take TakeNumber(Target& target, int max) {
  return [&target, max](Text value, Text source) {
    MUSTER_ASSIGN_OR_RETURN(const int64_t number, ParseInteger(value, source, 0, max));
    target = static_cast<int>(number);
    return absl::OkStatus();
  };
}

template <typename Target, typename Parse>
Take TakeParsed(Target& target, Parse parse) {
  return [&target, parse](Text value, Text /*source*/) {
    MUSTER_ASSIGN_OR_RETURN(target, parse(value));
    return absl::OkStatus();
  };
}

Take TakeSwitch(bool& target) {
  return TakeParsed(target, [](Text) { return absl::StatusOr<bool>(true); });
}

// Handles a flag that selects one of torchrun's Python plug-ins, which muster cannot load. It
// refuses every value but those in `harmless`.
Take NeedsPlugIn(std::vector<std::string> harmless) {
  return [harmless = std::move(harmless)](Text value, Text source) -> absl::Status {
    if (std::count(harmless.begin(), harmless.end(), value) > 0) return absl::OkStatus();
    return UsageError(absl::StrCat(source, " ", Quoted(value),
                                   " needs a Python plug-in, which muster cannot load"))
        .About(source)
        .Hint("leave it out, or keep torchrun and give it `--rdzv-backend=muster`");
  };
}

absl::Status Ignore(Text /*value*/, Text /*source*/) { return absl::OkStatus(); }

// Handles a comma-separated list of filters, in which ",," stands for a literal comma.
Take TakeFilters(launcher::LogOptions& logs, int stream) {
  return [&logs, stream](Text value, Text /*source*/) {
    const std::string marked = absl::StrReplaceAll(value, {{",,", "\n"}});
    for (const absl::string_view part : absl::StrSplit(marked, ',', absl::SkipEmpty())) {
      logs.filters[stream].push_back(absl::StrReplaceAll(part, {{"\n", ","}}));
    }
    return absl::OkStatus();
  };
}

class FlagTable {
 public:
  explicit FlagTable(RunRequest& request)
      : request_(request), options_(request.options), rendezvous_(request.rendezvous) {}

  std::vector<RunFlag> Flags() {
    std::vector<RunFlag> flags = RendezvousRows();
    for (RunFlag& flag : flags) {
      if (flag.name == "nnodes") continue;
      flag.take = [this, take = std::move(flag.take)](Text value, Text source) {
        request_.torchrun_style = true;
        return take(value, source);
      };
    }
    for (RunFlag& flag : WorkerRows()) flags.push_back(std::move(flag));
    for (RunFlag& flag : MusterRows()) {
      flag.origin = RunFlag::Origin::kMuster;
      flags.push_back(std::move(flag));
    }
    return flags;
  }

  bool wants_help() const { return help_; }

  absl::Status Finish(std::vector<std::string> operands) {
    if (operands.empty()) {
      return UsageError("`run` needs a script")
          .Note("usage: muster run [FLAGS] SCRIPT [ARGUMENT...]");
    }
    Program& program = options_.program;
    program.name = operands.front();
    program.arguments.assign(operands.begin() + 1, operands.end());
    MUSTER_RETURN_IF_ERROR(CheckEndOfArguments(program.arguments));
    // With no folder for files, torchrun sends all output to the console as it is.
    if (options_.logs.folder == "/dev/null") {
      options_.logs = {};
      options_.logs.folder = "/dev/null";
    }
    if (module_ && no_python_ && !run_path_) return UsageError("--module contradicts --no-python");
    if (module_ && !run_path_) program.kind = Program::Kind::kModule;
    if (no_python_ && !run_path_) program.kind = Program::Kind::kExecutable;
    if (options_.preload && program.kind == Program::Kind::kExecutable)
      return UsageError("--preload contradicts --no-python");
    if (request_.allow_uneven && !request_.check) return UsageError("--allow-uneven needs --check");
    if (check_interval_ && !request_.check) return UsageError("--check-interval needs --check");
    options_.check_interval = check_interval_.value_or(options_.check_interval);
    if (options_.restarts.refill_after != absl::InfiniteDuration() && options_.max_restarts == 0)
      return UsageError("--refill-restarts-after needs --max-restarts");
    options_.watch.enabled = !no_watch_;
    if (no_watch_ && options_.watch.hang_timeout != absl::InfiniteDuration())
      return UsageError("--no-watch contradicts --hang-timeout");
    if (use_env_ && !program.local_rank_flag.empty())
      return UsageError("--use-env contradicts --local-rank-arg");
    if (Env("TORCHELASTIC_ENABLE_FILE_TIMER") == "1")
      return NeedsPlugIn({})("1", "TORCHELASTIC_ENABLE_FILE_TIMER");
    return FinishRendezvous();
  }

 private:
  // An empty address is a mistake only if the job turns out to need one.
  Take TakeAddress(std::optional<std::string>& target) {
    return [this, &target](Text value, Text source) {
      if (value.empty()) torchrun_.empty_address_flag = source;
      return TakeText(target)(value, source);
    };
  }

  std::vector<RunFlag> RendezvousRows() {
    return {
        {"nnodes", "N|MIN:MAX", "How many nodes (default: the scheduler's, else 1)",
         [this](Text value, Text source) { return TakeNodes(value, source, rendezvous_); }},
        {"node-rank", "N", "This node's place (default: assigned)",
         [this](Text value, Text source) {
           MUSTER_ASSIGN_OR_RETURN(torchrun_.node_rank,
                                   ParseInteger(value, source, -1, kWorldSizeMax));
           return absl::OkStatus();
         }},
        {"standalone", "", "Use no other node or store", TakeSwitch(rendezvous_.standalone)},
        {"master-addr", "HOST", "Node 0, which then hosts the store",
         TakeAddress(rendezvous_.master_address)},
        {"master-port", "N", "Its port, and the one that workers get",
         TakeNumber(rendezvous_.master_port, UINT16_MAX)},
        {"rdzv-endpoint", "HOST[:PORT]", "The node that hosts the store",
         TakeAddress(rendezvous_.endpoint)},
        {"rdzv-id", "NAME", "The same as --job", TakeText(rdzv_id_)},
        {"rdzv-backend", "NAME", "static or c10d, which differ in who hosts",
         [this](Text value, Text source) {
           torchrun_.backend = absl::AsciiStrToLower(value);
           // Under --standalone, torchrun does not look at the backend.
           if (rendezvous_.standalone) return absl::OkStatus();
           return NeedsPlugIn({"static", "c10d", "muster"})(torchrun_.backend, source);
         }},
        {"rdzv-conf", "K=V,...", "timeout, join_timeout, last_call_timeout, is_host, store_type",
         TakeParsed(torchrun_.conf, ParseRendezvousConf)},
    };
  }

  std::vector<RunFlag> WorkerRows() {
    constexpr auto kWithoutVariable = RunFlag::Origin::kTorchrunWithoutVariable;
    constexpr auto kWithVariable = RunFlag::Origin::kTorchrun;
    launcher::LogOptions& logs = options_.logs;
    return {
        {"nproc-per-node", "N", "Or gpu, xpu, cpu or auto (default: one per GPU)",
         TakeRequiredText(request_.workers)},
        {"max-restarts", "N", "For the whole run (default: 0)",
         TakeNumber(options_.max_restarts, INT32_MAX)},
        {"module", "", "SCRIPT is a Python module", TakeSwitch(module_), kWithVariable, 'm'},
        {"no-python", "", "SCRIPT is a program", TakeSwitch(no_python_)},
        {"run-path", "", "", TakeSwitch(run_path_)},
        {"role", "NAME", "For ROLE_NAME and log prefixes", TakeText(options_.role)},
        {"local-addr", "ADDR", "The address to offer other nodes first",
         TakeText(options_.local_address)},
        {"virtual-local-rank", "", "Show each worker one GPU, as local rank 0",
         TakeSwitch(options_.virtual_local_rank)},
        {"log-dir", "DIR", "For logs and error files (default: a temporary one)",
         TakeText(logs.folder)},
        {"redirects", "0-3", "Send stdout (1), stderr (2) or both (3) to files; or RANK:N,...",
         TakeParsed(logs.redirects, ParseStreams), kWithVariable, 'r'},
        {"tee", "0-3", "The same, and to the console with a prefix",
         TakeParsed(logs.tee, ParseStreams), kWithVariable, 't'},
        {"log-line-prefix-template", "T", "With ${rank}, ${local_rank}, ${role_name}, ${hostname}",
         TakeText(logs.prefix), kWithVariable, 0, /*keeps_spaces=*/true, /*is_recent=*/true},
        {"local-ranks-filter", "LIST", "The local ranks that reach the console",
         TakeParsed(logs.shown, ParseLocalRanks)},
        {"duplicate-stdout-filters", "LIST", "", TakeFilters(logs, StreamChoice::kStdout),
         kWithVariable, 0, /*keeps_spaces=*/true},
        {"duplicate-stderr-filters", "LIST", "", TakeFilters(logs, StreamChoice::kStderr),
         kWithVariable, 0, /*keeps_spaces=*/true},
        {"signals-to-handle", "LIST",
         "Those that stop the job (default: SIGTERM,SIGINT,SIGHUP,SIGQUIT)",
         TakeParsed(options_.stop_signals, ParseSignals)},
        {"shutdown-timeout", "TIME", "How long workers get to stop (default: 30s)",
         TakeParsed(options_.grace, ParseDuration)},
        {"monitor-interval", "TIME", "", Ignore},
        {"exit-barrier-timeout", "TIME", "", Ignore, kWithVariable, 0, /*keeps_spaces=*/false,
         /*is_recent=*/true},
        {"start-method", "NAME", "", Ignore},
        {"event-log-handler", "NAME", "", NeedsPlugIn({"null", "console"})},
        {"logs-specs", "NAME", "", NeedsPlugIn({"default"}), kWithoutVariable},
        {"print-completion", "SHELL", "", NeedsPlugIn({}), kWithoutVariable},
        {"use-env", "", "", TakeSwitch(use_env_), kWithoutVariable},
        {"numa-binding", "MODE", "",
         [](Text /*value*/, Text source) {
           PrintWarning(source + " has no effect under muster; bind with numactl or the scheduler");
           return absl::OkStatus();
         },
         kWithoutVariable},
        {"help", "", "Show this help", TakeSwitch(help_), kWithoutVariable, 'h'},
    };
  }

  std::vector<RunFlag> MusterRows() {
    std::vector<RunFlag> flags = {
        {"addr", "HOST[:PORT]", "The store, or file:///shared/path (default: MUSTER_ADDR)",
         TakeRequiredText(rendezvous_.address)},
        {"job", "NAME", "The job (default: MUSTER_JOB, else the scheduler's)",
         [this](Text value, Text /*source*/) -> absl::Status {
           rendezvous_.job = value;
           return value.empty() ? UsageError("the name is empty") : absl::OkStatus();
         }},
        {"timeout", "TIME", "How long to wait for the store and the nodes (default: 10m)",
         TakeParsed(torchrun_.timeout, ParseDuration)},
        {"hosts", "LIST|FILE", "The nodes expected, so that absent ones are named",
         [this](Text value, Text /*source*/) {
           MUSTER_ASSIGN_OR_RETURN(request_.logins, ReadLogins(value));
           rendezvous_.hosts = HostsOf(request_.logins);
           return absl::OkStatus();
         }},
        {"ssh", "", "Start the job on all of --hosts, through ssh", TakeSwitch(request_.ssh)},
        {"check", "", "Run `muster check` first, and leave bad nodes out",
         TakeSwitch(request_.check)},
        {"local-rank-arg", "STYLE", "Pass the local rank as an argument: dash, underscore or none",
         TakeParsed(options_.program.local_rank_flag, ParseLocalRankStyle)},
        {"allow", "CIDR", "Addresses that a store hosted here admits without a token",
         [this](Text value, Text /*source*/) { return TakeAllowed(value, rendezvous_.allow); }},
        {"allow-uneven", "", "With --check: accept nodes with fewer GPUs or links than the others",
         TakeSwitch(request_.allow_uneven)},
        {"bind", "ADDR", "Where this node listens (default: everywhere)",
         TakeParsed(rendezvous_.bind, ParseBindAddress)},
        {"silence-limit", "TIME", "When a store hosted here gives a node up (default: 30s)",
         TakeParsed(rendezvous_.silence_limit, ParseSilenceLimit)},
        {"stall-warning", "TIME", "Say who holds the job up after this long (default: 30s)",
         TakeParsed(options_.watch.stall_warning, ParseStallTime)},
        {"hang-timeout", "TIME", "End an attempt that stalls for this long (default: never)",
         TakeParsed(options_.watch.hang_timeout, ParseStallTime)},
        {"no-watch", "", "Put no hook into the workers, and look for no stalls",
         TakeSwitch(no_watch_)},
        {"preload", "auto|LIST", "Import these modules once, and fork the workers",
         [this](Text value, Text /*source*/) { return TakePreload(value, options_.preload); }},
        {"check-interval", "TIME", "With --check: how often a spare is checked (default: 10m)",
         TakeParsed(check_interval_, ParseInterval)},
        {"restart-delay-cap", "TIME", "The longest pause after quick failures (default: 60s)",
         TakeParsed(options_.restarts.delay_cap, ParseDuration)},
        {"refill-restarts-after", "TIME", "Refill --max-restarts when an attempt runs this long",
         TakeParsed(options_.restarts.refill_after, ParseInterval)},
        {"fatal-exit-codes", "LIST", "Do not restart after these codes, such as 2,64-78",
         [this](Text value, Text /*source*/) -> absl::Status {
           MUSTER_ASSIGN_OR_RETURN(std::set<int> codes, ParseExitCodes(value));
           options_.restarts.fatal_exit_codes.merge(codes);
           return absl::OkStatus();
         }},
        {"max-job-bytes", "BYTES", "What a store hosted here may hold (default: half the memory)",
         [this](Text value, Text /*source*/) -> absl::Status {
           MUSTER_ASSIGN_OR_RETURN(rendezvous_.job_bytes, ParseBytes(value));
           return rendezvous_.job_bytes == 0U ? UsageError("it must be above zero")
                                              : absl::OkStatus();
         }},
        {"result", "FILE", "Write how the job ended, as JSON",
         [this](Text value, Text /*source*/) -> absl::Status {
           request_.result_file = value == "-" ? "/dev/stdout" : value;
           return value.empty() ? UsageError("the name is empty") : absl::OkStatus();
         }},
    };
    for (const CredentialFlag& flag : kCredentialFlags) {
      flags.push_back({flag.name, "FILE", flag.help, [this, flag](Text path, Text /*source*/) {
                         return flag.Take(path, rendezvous_.credentials);
                       }});
    }
    return flags;
  }

  absl::Status FinishRendezvous() {
    if (rdzv_id_ == "none") rdzv_id_.reset();
    if (rdzv_id_ && rendezvous_.job && rdzv_id_ != rendezvous_.job) {
      return UsageError(absl::StrCat("--job ", Quoted(*rendezvous_.job), " contradicts --rdzv-id ",
                                     Quoted(*rdzv_id_)));
    }
    if (rdzv_id_) rendezvous_.job = rdzv_id_;
    return ApplyTorchrunRules(torchrun_, request_);
  }

  RunRequest& request_;
  launcher::Options& options_;
  discovery::RendezvousFlags& rendezvous_;
  TorchrunRendezvous torchrun_;
  std::optional<std::string> rdzv_id_;
  std::optional<absl::Duration> check_interval_;
  bool help_ = false;
  bool module_ = false;
  bool no_python_ = false;
  bool no_watch_ = false;
  bool run_path_ = false;
  bool use_env_ = false;
};

}  // namespace

absl::StatusOr<RunRequest> ParseRunFlags(const std::vector<std::string>& words) {
  RunRequest request;
  // Env() would drop a space at the end, which belongs to a prefix.
  if (constexpr const char* kPrefix = "TORCHELASTIC_LOG_LINE_PREFIX_TEMPLATE"; Env(kPrefix))
    request.options.logs.prefix = std::string(absl::StripSuffix(std::getenv(kPrefix), "\r"));
  if (const auto grace = Env("TORCH_ELASTIC_SHUTDOWN_TIMEOUT")) {
    const absl::Status taken = TakeParsed(request.options.grace, ParseDuration)(*grace, "");
    if (!taken.ok()) return Error(taken).During("TORCH_ELASTIC_SHUTDOWN_TIMEOUT");
  }
  FlagTable table(request);
  const std::vector<RunFlag> flags = table.Flags();
  MUSTER_ASSIGN_OR_RETURN(TypedCommand command, ParseLikeTorchrun(words, flags));
  request.typed_flags = std::move(command.flags);
  if (table.wants_help()) {
    request.help = DescribeFlags(flags);
  } else {
    MUSTER_RETURN_IF_ERROR(table.Finish(std::move(command.operands)));
  }
  return request;
}

std::vector<FlagInfo> ListRunFlags() {
  RunRequest unused;
  return ListFlags(FlagTable(unused).Flags());
}

}  // namespace muster::cli
