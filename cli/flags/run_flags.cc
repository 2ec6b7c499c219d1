#include "cli/flags/run_flags.h"

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/str_split.h"
#include "base/console.h"
#include "base/environment_variables.h"
#include "base/error.h"
#include "base/host_file.h"
#include "base/limits.h"
#include "base/message_text.h"
#include "base/parse_integer.h"
#include "base/system/child_process.h"
#include "base/time.h"
#include "cli/flags/credential_flags.h"
#include "cli/flags/hosting_flags.h"
#include "cli/flags/torchrun_parser.h"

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

// Parses --redirects or --tee: "3" for every worker, or "0:1,1:2" by local rank.
absl::StatusOr<StreamChoice> ParseStreams(Text text) {
  StreamChoice choice;
  for (const absl::string_view part : absl::StrSplit(text, ',')) {
    const size_t colon = part.find(':');
    MUSTER_ASSIGN_OR_RETURN(const int64_t streams,
                            ParseInteger(part.substr(colon + 1), "the choice of streams", 0, 3));
    if (colon == absl::string_view::npos) {
      choice.others = static_cast<int>(streams);
      continue;
    }
    MUSTER_ASSIGN_OR_RETURN(const int64_t rank, ParseInteger(part.substr(0, colon),
                                                             "the local rank", 0, kWorldSizeMax));
    choice.by_local_rank[static_cast<int>(rank)] = static_cast<int>(streams);
  }
  return choice;
}

absl::StatusOr<std::set<int>> ParseLocalRanks(Text text) {
  std::set<int> ranks;
  for (const absl::string_view part : absl::StrSplit(text, ',', absl::SkipEmpty())) {
    MUSTER_ASSIGN_OR_RETURN(const int64_t rank,
                            ParseInteger(part, "the local rank", 0, kWorldSizeMax));
    ranks.insert(static_cast<int>(rank));
  }
  return ranks;
}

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

absl::StatusOr<std::vector<int>> ParseSignals(Text text) {
  std::vector<int> signals;
  for (const absl::string_view name :
       absl::StrSplit(text, absl::ByAnyChar(", "), absl::SkipEmpty())) {
    int number = SIGSYS;
    while (number > 0 && SignalName(number) != name) --number;
    if (number == 0 || number == SIGKILL || number == SIGSTOP || number == SIGCHLD ||
        number == SIGPIPE) {
      PrintWarning(Quoted(name) + " is not a signal that can stop the job");
    } else {
      signals.push_back(number);
    }
  }
  return signals;
}

absl::StatusOr<std::string> ParseLocalRankStyle(Text style) {
  if (style == "dash" || style == "--local-rank") return "--local-rank";
  if (style == "underscore" || style == "--local_rank") return "--local_rank";
  if (style == "none") return "";
  return UsageError("the choices are dash, underscore and none, not " + Quoted(style));
}

absl::StatusOr<absl::Duration> ParseStallTime(Text text) {
  MUSTER_ASSIGN_OR_RETURN(const absl::Duration time, ParseDuration(text));
  if (time >= absl::Seconds(1)) return time;
  return UsageError("the time must be at least 1s, not " + Quoted(text))
      .Hint("to switch watching off, use --no-watch");
}

// Parses a list such as "2,64-78".
absl::StatusOr<std::set<int>> ParseExitCodes(Text text) {
  constexpr int kExitCodeMax = 255;
  std::set<int> codes;
  for (const absl::string_view part :
       absl::StrSplit(text, absl::ByAnyChar(", "), absl::SkipWhitespace())) {
    const size_t dash = part.find('-', 1);
    MUSTER_ASSIGN_OR_RETURN(const int64_t first,
                            ParseInteger(part.substr(0, dash), "an exit code", 1, kExitCodeMax));
    MUSTER_ASSIGN_OR_RETURN(
        const int64_t last,
        ParseInteger(part.substr(dash + 1), "a range's last exit code", first, kExitCodeMax));
    for (int64_t code = first; code <= last; ++code) codes.insert(static_cast<int>(code));
  }
  if (codes.empty()) return UsageError("no exit code is given");
  return codes;
}

absl::StatusOr<absl::Duration> ParseInterval(Text text) {
  MUSTER_ASSIGN_OR_RETURN(const absl::Duration time, ParseDuration(text));
  if (time >= absl::Seconds(1)) return time;
  return UsageError("the time must be at least 1s, not " + Quoted(text));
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
    if (module_ && no_python_ && !run_path_) return UsageError("--module contradicts --no-python");
    if (module_ && !run_path_) program.kind = Program::Kind::kModule;
    if (no_python_ && !run_path_) program.kind = Program::Kind::kExecutable;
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
  std::vector<RunFlag> RendezvousRows() {
    return {
        {"nnodes", "N|MIN:MAX", "How many nodes (default: the scheduler's, else 1)",
         [this](Text value, Text source) { return TakeNodes(value, source, rendezvous_); }},
        {"node-rank", "N", "This node's place (default: assigned)",
         TakeNumber(rendezvous_.node_rank, kWorldSizeMax)},
        {"standalone", "", "Use no other node or store", TakeSwitch(rendezvous_.standalone)},
        {"master-addr", "HOST", "Node 0, which then hosts the store",
         TakeText(rendezvous_.master_address)},
        {"master-port", "N", "Its port, and the one that workers get",
         TakeNumber(rendezvous_.master_port, UINT16_MAX)},
        {"rdzv-endpoint", "HOST[:PORT]", "The node that hosts the store",
         TakeText(rendezvous_.endpoint)},
        {"rdzv-id", "NAME", "The same as --job", TakeText(rdzv_id_)},
        {"rdzv-backend", "NAME", "static or c10d, which differ in who hosts",
         [this](Text value, Text source) {
           rendezvous_.is_static = value == "static";
           connect_only_ = value == "muster";
           return NeedsPlugIn({"static", "c10d", "muster"})(value, source);
         }},
        {"rdzv-conf", "K=V,...", "timeout, join_timeout, last_call_timeout, is_host, store_type",
         [this](Text value, Text /*source*/) { return TakeConf(value); }},
    };
  }

  std::vector<RunFlag> WorkerRows() {
    constexpr auto kWithoutVariable = RunFlag::Origin::kTorchrunWithoutVariable;
    constexpr auto kWithVariable = RunFlag::Origin::kTorchrun;
    launcher::LogOptions& logs = options_.logs;
    return {
        {"nproc-per-node", "N", "Or gpu, cpu or auto (default: one per GPU)",
         TakeText(request_.workers)},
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
         TakeText(logs.prefix)},
        {"local-ranks-filter", "LIST", "The local ranks that reach the console",
         TakeParsed(logs.shown, ParseLocalRanks)},
        {"duplicate-stdout-filters", "LIST", "", TakeFilters(logs, StreamChoice::kStdout)},
        {"duplicate-stderr-filters", "LIST", "", TakeFilters(logs, StreamChoice::kStderr)},
        {"signals-to-handle", "LIST",
         "Those that stop the job (default: SIGTERM,SIGINT,SIGHUP,SIGQUIT)",
         TakeParsed(options_.stop_signals, ParseSignals)},
        {"shutdown-timeout", "TIME", "How long workers get to stop (default: 30s)",
         TakeParsed(options_.grace, ParseDuration)},
        {"monitor-interval", "TIME", "", Ignore},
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
         TakeText(rendezvous_.address)},
        {"job", "NAME", "The job (default: MUSTER_JOB, else the scheduler's)",
         [this](Text value, Text /*source*/) -> absl::Status {
           rendezvous_.job = value;
           return value.empty() ? UsageError("the name is empty") : absl::OkStatus();
         }},
        {"timeout", "TIME", "How long to wait for the store and the nodes (default: 10m)",
         TakeParsed(options_.timeout, ParseDuration)},
        {"hosts", "LIST|FILE", "The nodes expected, so that absent ones are named",
         TakeParsed(rendezvous_.hosts, ReadHosts)},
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

  absl::Status TakeConf(Text text) {
    for (const absl::string_view pair : absl::StrSplit(text, ',', absl::SkipWhitespace())) {
      const size_t equals = pair.find('=');
      if (equals == absl::string_view::npos) return UsageError(Quoted(pair) + " is not KEY=VALUE");
      const absl::string_view key = absl::StripAsciiWhitespace(pair.substr(0, equals));
      const absl::string_view value = absl::StripAsciiWhitespace(pair.substr(equals + 1));
      if (key == "timeout" || key == "join_timeout") {
        MUSTER_ASSIGN_OR_RETURN(options_.timeout, ParseDuration(value));
      } else if (key == "last_call_timeout") {
        MUSTER_ASSIGN_OR_RETURN(options_.last_call, ParseDuration(value));
      } else if (key == "store_type") {
        by_file_ = value == "file";
      } else if (bool is_host = false; key == "is_host") {
        if (!absl::SimpleAtob(value, &is_host))
          return UsageError("is_host must be 0 or 1, not " + Quoted(value));
        rendezvous_.is_host = is_host;
      }
    }
    return absl::OkStatus();
  }

  absl::Status FinishRendezvous() {
    if (rdzv_id_ == "none") rdzv_id_.reset();
    if (rdzv_id_ && rendezvous_.job && rdzv_id_ != rendezvous_.job) {
      return UsageError(absl::StrCat("--job ", Quoted(*rendezvous_.job), " contradicts --rdzv-id ",
                                     Quoted(*rdzv_id_)));
    }
    if (rdzv_id_) rendezvous_.job = rdzv_id_;
    if (rendezvous_.endpoint && !rendezvous_.address && (by_file_ || connect_only_)) {
      rendezvous_.address = (by_file_ ? "file://" : "") + *rendezvous_.endpoint;
    }
    if (rendezvous_.standalone && (rendezvous_.nodes_min > 1 || rendezvous_.address)) {
      return UsageError(
          absl::StrCat("--standalone contradicts ",
                       rendezvous_.address
                           ? "--addr"
                           : absl::StrCat(rendezvous_.nodes_source, " ", rendezvous_.nodes_min)));
    }
    // Under c10d, torchrun ignores --master-addr if there is an endpoint, so scripts may pass any
    // value for it.
    if (!rendezvous_.is_static && rendezvous_.endpoint) rendezvous_.master_address.reset();
    if (rendezvous_.standalone) rendezvous_.nodes_max = rendezvous_.nodes_min = 1;
    if (rendezvous_.master_port != 0) options_.master_port = rendezvous_.master_port;
    if (rendezvous_.is_static && rendezvous_.endpoint && !rendezvous_.address &&
        !Env("MUSTER_ADDR")) {
      options_.master_port.reset();  // The endpoint overrides it.
    }
    if (rendezvous_.node_rank && rendezvous_.nodes_max > 0 &&
        *rendezvous_.node_rank >= rendezvous_.nodes_max) {
      return UsageError(absl::StrCat("node rank ", *rendezvous_.node_rank, " contradicts ",
                                     rendezvous_.nodes_source, " ", rendezvous_.nodes_max))
          .Hint("node ranks count from 0");
    }
    return absl::OkStatus();
  }

  RunRequest& request_;
  launcher::Options& options_;
  discovery::RendezvousFlags& rendezvous_;
  std::optional<std::string> rdzv_id_;
  std::optional<absl::Duration> check_interval_;
  bool help_ = false;
  bool module_ = false;
  bool no_python_ = false;
  bool no_watch_ = false;
  bool run_path_ = false;
  bool use_env_ = false;
  bool by_file_ = false;
  bool connect_only_ = false;
};

}  // namespace

absl::StatusOr<RunRequest> ParseRunFlags(const std::vector<std::string>& words) {
  RunRequest request;
  if (const auto prefix = Env("TORCHELASTIC_LOG_LINE_PREFIX_TEMPLATE"))
    request.options.logs.prefix = *prefix;
  if (const auto grace = Env("TORCH_ELASTIC_SHUTDOWN_TIMEOUT")) {
    const absl::Status taken = TakeParsed(request.options.grace, ParseDuration)(*grace, "");
    if (!taken.ok()) return Error(taken).During("TORCH_ELASTIC_SHUTDOWN_TIMEOUT");
  }
  FlagTable table(request);
  const std::vector<RunFlag> flags = table.Flags();
  MUSTER_ASSIGN_OR_RETURN(std::vector<std::string> operands, ParseLikeTorchrun(words, flags));
  if (table.wants_help()) {
    request.help = DescribeFlags(flags);
  } else {
    MUSTER_RETURN_IF_ERROR(table.Finish(std::move(operands)));
  }
  return request;
}

std::vector<FlagInfo> ListRunFlags() {
  RunRequest unused;
  return ListFlags(FlagTable(unused).Flags());
}

}  // namespace muster::cli
