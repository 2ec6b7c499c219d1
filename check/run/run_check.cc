#include "check/run/run_check.h"

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "base/console.h"
#include "base/error.h"
#include "base/message_text.h"
#include "base/rank_set.h"
#include "base/time.h"
#include "check/plan/judge.h"
#include "check/run/deep_stages.h"
#include "check/run/local_node.h"
#include "check/run/take_part.h"
#include "client/credentials.h"
#include "proto/messages.h"

namespace muster::check {
namespace {

// How much longer than a test's timeout another node may take to kill its workers and report.
constexpr absl::Duration kReportMargin = absl::Seconds(20);
constexpr absl::Duration kCleanUpTimeout = absl::Seconds(2);
// The other nodes may be waiting meanwhile, so this is well within kReportMargin.
constexpr absl::Duration kVerdictKeyTimeout = absl::Seconds(5);

// Returns a client of `job` for calls without which the check can go on.
absl::StatusOr<Client> ConnectBeside(const Client& member, const std::string& job,
                                     const Credentials& credentials, absl::Duration timeout) {
  MUSTER_ASSIGN_OR_RETURN(std::string token, member.TokenFor(job));
  ClientOptions options = {member.address(), job, timeout, [](const std::string& /*text*/) {},
                           std::move(token)};
  options.all_attempts = job == member.job();
  return Client::Create(WithCredentials(std::move(options), credentials));
}

// A node whose token does not cover `job` has no verdict there to look after.
void WarnOfVerdictKey(const absl::Status& status, const char* verb, const std::string& job) {
  if (status.ok() || absl::IsPermissionDenied(status)) return;
  PrintWarning(absl::StrCat("cannot ", verb, " the verdict in key ", Quoted(kVerdictKey),
                            " of job ", Quoted(job), ": ", Error(status).headline()));
}

// Stores the report, without its nodes and links, under kVerdictKey in `job`.
absl::Status PublishVerdict(Report report, const Client& member, const std::string& job,
                            const Credentials& credentials) {
  report.clear_nodes();
  report.clear_links();
  MUSTER_ASSIGN_OR_RETURN(Client client,
                          ConnectBeside(member, job, credentials, kVerdictKeyTimeout));
  // A pass replaces nothing, since this node may have been paused until after a later check.
  return report.passed() ? client.SetIfAbsent(kVerdictKey, ToJson(report)).status()
                         : client.Set(kVerdictKey, ToJson(report));
}

}  // namespace

absl::Duration StepTimeout(const Options& options) {
  return kReportMargin + (options.deep
                              ? DeepTimeout(options)
                              : options.TimeoutOn(options.backend != Options::Backend::kTcp));
}

void WithdrawVerdict(const Client& check_client, const std::string& job,
                     const Credentials& credentials) {
  absl::StatusOr<Client> client = ConnectBeside(check_client, job, credentials, kVerdictKeyTimeout);
  WarnOfVerdictKey(client.ok() ? client->Delete({kVerdictKey}).status() : client.status(), "delete",
                   job);
}

JoinOptions RequireSameOptions(JoinOptions join, const Options& options) {
  const auto or_default = [](const auto& value) {
    return value ? absl::StrCat(*value) : "the default";
  };
  join.agree = {{"--size", or_default(options.bytes)},
                {"--iterations", or_default(options.iterations)},
                {"--test-timeout",
                 options.test_timeout ? DescribeDuration(*options.test_timeout) : "the default"},
                {"--backend", options.backend == Options::Backend::kTcp ? "tcp" : "auto or nccl"},
                {"--all-pairs", options.all_pairs ? "yes" : "no"},
                {"--deep", options.deep ? "yes" : "no"},
                {"--allow-uneven", options.allow_uneven ? "yes" : "no"},
                {"--share-gpus", options.share_gpus ? "yes" : "no"},
                {"--min-busbw", or_default(options.busbw_min)},
                {"the sweep (-b, -e, -f)", absl::StrJoin(options.sweep, " ")}};
  join.fail_on_conflict = true;
  return join;
}

absl::StatusOr<NodeVerdict> RunCheck(Client& client, const std::string& job,
                                     const JoinOptions& join, const std::vector<std::string>& hosts,
                                     const Options& options) {
  const absl::Time started = Now();
  const Membership me = client.membership().value_or(Membership());
  LocalNode node(client, join, options, started);
  bool has_withdrawn = false;
  const auto judge = [&](Nodes& nodes) {
    // Another check may have ended while the nodes were joining.
    if (!std::exchange(has_withdrawn, true)) WithdrawVerdict(client, job, options.credentials);
    const int needed = join.world_size_min.value_or(join.world_size.value_or(0));
    absl::StatusOr<Report> report =
        JudgeNodes(nodes, {me.run_id, me.node_count, needed, hosts}, options);
    if (report.ok()) report->set_seconds(absl::ToDoubleSeconds(Now() - started));
    return report;
  };
  const auto publish = [&](const Report& report) {
    WarnOfVerdictKey(PublishVerdict(report, client, job, options.credentials), "store", job);
  };
  absl::StatusOr<CheckResult> result = TakePart(
      client, {[&node](const Instruction& instruction) { return node.CarryOut(instruction); },
               judge, StepTimeout(options), options.wants_report, publish});
  if (absl::IsUnavailable(result.status()) || absl::IsDataLoss(result.status()))
    return Error(result.status()).During("cannot tell whether the nodes are healthy");
  MUSTER_RETURN_IF_ERROR(result.status());

  node.RemoveLastTestJob();
  if (result->cleans_up) {
    absl::StatusOr<Client> cleaner =
        ConnectBeside(client, client.job(), options.credentials, kCleanUpTimeout);
    if (cleaner.ok()) DeleteStepKeys(*cleaner).IgnoreError();
  }
  MUSTER_ASSIGN_OR_RETURN(const RankSet usable, RankSet::Parse(result->summary.usable_nodes()));
  return NodeVerdict{std::move(result->summary), std::move(result->report), usable.size(),
                     usable.Contains(static_cast<uint32_t>(me.node_rank)),
                     node.inventory().node().gpus_size()};
}

}  // namespace muster::check
