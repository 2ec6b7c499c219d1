#include "check/run/run_check.h"

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "base/error.h"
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
constexpr absl::Duration kLastCallsTimeout = absl::Seconds(2);

// Returns a client of `job` for the calls that follow the check, whose errors are ignored.
absl::StatusOr<Client> ConnectAfterCheck(const Client& member, const std::string& job,
                                         const Credentials& credentials) {
  ClientOptions options = {member.address(), job, kLastCallsTimeout,
                           [](const std::string& /*text*/) {}, member.TokenFor(job).value_or("")};
  options.all_attempts = job == member.job();
  return Client::Create(WithCredentials(std::move(options), credentials));
}

// Stores the report, without its nodes and links, under kVerdictKey in `job`.
void PublishVerdict(Report report, const Client& member, const std::string& job,
                    const Credentials& credentials) {
  report.clear_nodes();
  report.clear_links();
  absl::StatusOr<Client> client = ConnectAfterCheck(member, job, credentials);
  if (client.ok()) client->Set(kVerdictKey, ToJson(report)).IgnoreError();
}

}  // namespace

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
  const auto judge = [&](Nodes& nodes) {
    const int needed = join.world_size_min.value_or(join.world_size.value_or(0));
    absl::StatusOr<Report> report =
        JudgeNodes(nodes, {me.run_id, me.node_count, needed, hosts}, options);
    if (report.ok()) report->set_seconds(absl::ToDoubleSeconds(Now() - started));
    return report;
  };
  const absl::Duration test_time =
      options.deep ? DeepTimeout(options)
                   : options.TimeoutOn(options.backend != Options::Backend::kTcp);
  absl::StatusOr<CheckResult> result = TakePart(
      client, {[&node](const Instruction& instruction) { return node.CarryOut(instruction); },
               judge, test_time + kReportMargin, options.wants_report});
  if (absl::IsUnavailable(result.status()) || absl::IsDataLoss(result.status()))
    return Error(result.status()).During("cannot tell whether the nodes are healthy");
  MUSTER_RETURN_IF_ERROR(result.status());

  node.RemoveLastTestJob();
  if (result->has_judged) PublishVerdict(*result->report, client, job, options.credentials);
  if (result->cleans_up) {
    absl::StatusOr<Client> cleaner = ConnectAfterCheck(client, client.job(), options.credentials);
    if (cleaner.ok()) DeleteStepKeys(*cleaner).IgnoreError();
  }
  MUSTER_ASSIGN_OR_RETURN(const RankSet usable, RankSet::Parse(result->summary.usable_nodes()));
  return NodeVerdict{std::move(result->summary), std::move(result->report), usable.size(),
                     usable.Contains(static_cast<uint32_t>(me.node_rank)),
                     node.inventory().node().gpus_size()};
}

}  // namespace muster::check
