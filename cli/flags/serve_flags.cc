#include "cli/flags/serve_flags.h"

#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "base/byte_size.h"
#include "base/error.h"
#include "base/limits.h"
#include "base/parse_integer.h"
#include "base/time.h"
#include "cli/flags/credential_flags.h"
#include "cli/flags/hosting_flags.h"

namespace muster::cli {
namespace {

void DeclareAddressFlags(Parser& parser, ServerOptions& options) {
  parser.Option("--port", "N", "The port (default: 29400; 0 picks a free one)",
                [&options](const std::string& value) {
                  MUSTER_ASSIGN_OR_RETURN(const int64_t port,
                                          ParseInteger(value, "--port", 0, UINT16_MAX));
                  options.port = static_cast<uint16_t>(port);
                  return absl::OkStatus();
                });
  parser.Option("--bind", "ADDR", "The address to listen on (default: all of this host's)",
                [&options](const std::string& value) {
                  MUSTER_ASSIGN_OR_RETURN(options.bind, ParseBindAddress(value));
                  return absl::OkStatus();
                });
  parser.Option("--world-size", "N", "The size for callers that give none",
                [&options](const std::string& value) {
                  MUSTER_ASSIGN_OR_RETURN(const int64_t size,
                                          ParseInteger(value, "--world-size", 1, kWorldSizeMax));
                  options.default_world_size = static_cast<uint32_t>(size);
                  return absl::OkStatus();
                });
  parser.Option("--allow", "CIDR",
                "Admit every user at these addresses without a token; repeatable",
                [&options](const std::string& value) { return TakeAllowed(value, options.allow); });
  parser.Option(
      "--job-ports", "FIRST-LAST",
      "The ports that `muster env --job` gives out (default: the 99 after --port, then any)",
      [&options](const std::string& value) {
        const std::pair<std::string, std::string> ends =
            absl::StrSplit(value, absl::MaxSplits('-', 1));
        MUSTER_ASSIGN_OR_RETURN(const int64_t first,
                                ParseInteger(ends.first, "--job-ports", 1, UINT16_MAX));
        MUSTER_ASSIGN_OR_RETURN(const int64_t last,
                                ParseInteger(ends.second.empty() ? ends.first : ends.second,
                                             "--job-ports", first, UINT16_MAX));
        options.job_ports.emplace(first, last);
        return absl::OkStatus();
      });
}

void DeclarePath(Parser& parser, const std::string& name, const std::string& kind,
                 std::string& target, const std::string& help) {
  parser.Option(name, kind, help, [&target](const std::string& path) -> absl::Status {
    target = path;
    // An empty path most likely comes from an unset shell variable. Accepting it would run the
    // store without the TLS that was asked for.
    return path.empty() ? UsageError("the path is empty") : absl::OkStatus();
  });
}

void DeclareSafetyFlags(Parser& parser, ServerOptions& options, Credentials& credentials) {
  parser.Option("--state", "DIR|URL",
                "Keep everything in this folder, or in etcd://HOST:PORT,.../PREFIX with standbys",
                [&options](const std::string& value) {
                  MUSTER_ASSIGN_OR_RETURN(options.state, ParseStatePlace(value));
                  return absl::OkStatus();
                });
  CredentialFlag token_flag = kTokenFlag;
  token_flag.help = "Require the token in this file (default: MUSTER_TOKEN, else your own)";
  DeclareCredentialFlag(parser, token_flag, credentials);
  DeclarePath(parser, "--tls-cert", "FILE", options.tls_certificate,
              "Serve gRPC and the pages over TLS only, with this certificate");
  DeclarePath(parser, "--tls-key", "FILE", options.tls_key, "Its key");
  DeclarePath(parser, "--tls-client-ca", "FILE", options.tls_client_ca,
              "Admit only clients with a certificate from this authority");
}

void DeclareLimitFlags(Parser& parser, StoreLimits& limits) {
  const auto bytes = [&parser](const std::string& name, uint64_t& target, const std::string& help) {
    parser.Option(name, "BYTES", absl::StrCat(help, " (default: ", FormatBytes(target), ")"),
                  [&target](const std::string& value) -> absl::Status {
                    MUSTER_ASSIGN_OR_RETURN(target, ParseBytes(value));
                    return target == 0 ? UsageError("it must be above zero") : absl::OkStatus();
                  });
  };
  const auto count = [&parser](const std::string& name, uint64_t& target, const std::string& help) {
    parser.Option(name, "N", help, [name, &target](const std::string& value) {
      MUSTER_ASSIGN_OR_RETURN(const int64_t number, ParseInteger(value, name, 1, INT32_MAX));
      target = static_cast<uint64_t>(number);
      return absl::OkStatus();
    });
  };
  const auto time = [&parser](const std::string& name, absl::Duration& target,
                              absl::Duration longest, const std::string& help) {
    parser.Option(name, "TIME", help, [&target, longest](const std::string& value) -> absl::Status {
      MUSTER_ASSIGN_OR_RETURN(target, ParseDuration(value));
      if (target >= absl::Seconds(1) && target <= longest) return absl::OkStatus();
      return UsageError("it must be from 1s to " + DescribeDuration(longest));
    });
  };
  bytes("--max-job-bytes", limits.job_bytes, "What one job may hold");
  bytes("--max-bytes", limits.bytes, "What all jobs may hold");
  count("--max-jobs", limits.jobs, "Jobs with members, waiters or keys (default: 10000)");
  count("--max-connections", limits.connections, "Connections (default: what `ulimit -n` allows)");
  count("--max-waits", limits.waits, "Requests under way on one connection (default: 4096)");
  time("--first-bytes-timeout", limits.first_bytes, absl::Hours(1),
       "How long a new connection may say nothing (default: 30s)");
  time("--expire-jobs-after", limits.job_expiry, kTimeoutMax,
       "Delete the keys of a job that is unused for this long (default: never)");
  parser.Option("--silence-limit", "TIME", "When a silent member is lost (default: 30s)",
                [&limits](const std::string& value) {
                  MUSTER_ASSIGN_OR_RETURN(limits.silence, ParseSilenceLimit(value));
                  return absl::OkStatus();
                });
}

void DeclareServiceFlags(Parser& parser, ServerOptions& options, LogFormat& format) {
  parser.Switch("--exit-when-done", options.stop_when_done,
                "Stop once a job has run and all its processes have gone");
  parser.Option("--log-format", "NAME", "text (default) or json",
                [&format](const std::string& name) -> absl::Status {
                  if (name != "text" && name != "json") return UsageError("it is text or json");
                  format = name == "json" ? LogFormat::kJson : LogFormat::kText;
                  return absl::OkStatus();
                });
  parser.Json();
}

}  // namespace

void DeclareServeFlags(Parser& parser, ServerOptions& options, Credentials& credentials,
                       LogFormat& format) {
  DeclareAddressFlags(parser, options);
  DeclareSafetyFlags(parser, options, credentials);
  DeclareLimitFlags(parser, options.limits);
  DeclareServiceFlags(parser, options, format);
}

}  // namespace muster::cli
