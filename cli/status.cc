#include "absl/strings/str_cat.h"
#include "absl/strings/str_replace.h"
#include "base/error.h"
#include "base/table.h"
#include "base/text.h"
#include "base/time.h"
#include "cli/client_flags.h"
#include "cli/commands.h"
#include "cli/output.h"
#include "client/session.h"
#include "proto/describe.h"
#include "proto/messages.h"

namespace muster::cli {
namespace {

std::string Indented(absl::string_view text) {
  return absl::StrCat("  ", absl::StrReplaceAll(text, {{"\n", "\n  "}}), "\n");
}

std::string Condition(const v1::MemberState& member) {
  const std::string when =
      member.has_since() ? " at " + FormatClock(FromProto(member.since())) : "";
  if (member.presence() == v1::LOST) return "lost" + when;
  if (member.presence() == v1::EXITED && member.waiting().empty()) return "exited" + when;
  return member.waiting().empty() ? "alive" : "waiting " + member.waiting();
}

std::string RenderAttempt(const v1::JobStatus& job) {
  const v1::AttemptState& attempt = job.attempt();
  std::string text = Indented(absl::StrCat(
      "attempt ", attempt.number(), attempt.has_ending() ? " had " : " is running with ",
      Count(attempt.world_size(), "rank"), " (run ", job.run_id(), ", ",
      Count(job.restart_count(), "restart"), ")"));
  if (attempt.has_ending())
    text += Indented(ToStatus(DescribeEnding(job.name(), attempt)).message());
  if (job.members().empty()) {
    for (const v1::MemberState& lost : attempt.lost()) text += Indented(Describe(lost));
    return text;
  }
  Table table({"ranks", "where", "state"});
  for (const v1::MemberState& member : job.members()) {
    table.Add({member.ranks(), DescribePlace(member), Condition(member)});
  }
  return text + table.Render("    ");
}

std::string RenderTorchClients(const v1::JobStatus& job) {
  const std::string text =
      Indented(Count(job.torch_connections(), "PyTorch client") + " connected");
  if (job.torch_clients().empty()) return text;
  Table table({"ranks", "where", "state"});
  for (const v1::MemberState& client : job.torch_clients()) {
    table.Add(
        {client.ranks().empty() ? "?" : client.ranks(), DescribePlace(client), Condition(client)});
  }
  return text + table.Render("    ");
}

std::string Render(const std::string& address, const v1::StoreStatus& store,
                   const std::optional<std::string>& job_name) {
  std::string text = absl::StrCat(
      "store ", address, ": version ", Printable(store.version()), ", started ",
      absl::FormatTime("%F %T UTC", FromProto(store.started()), absl::UTCTimeZone()), "\n");
  if (store.jobs().empty()) {
    text += job_name ? absl::StrCat("it holds nothing for job ", Quoted(*job_name), "\n")
                     : "it holds no jobs\n";
  }
  for (const v1::JobStatus& job : store.jobs()) {
    absl::StrAppend(&text, "\njob ", Quoted(job.name()), ": ", Count(job.keys(), "key"), ", ",
                    FormatBytes(job.bytes()), "\n");
    if (job.has_attempt()) text += RenderAttempt(job);
    if (job.torch_connections() > 0) text += RenderTorchClients(job);
    for (const v1::Problem& wait : job.waits()) text += Indented(ToStatus(wait).message());
  }
  if (store.jobs_size() > 1) text += "\n`muster status --job NAME` lists a job's ranks\n";
  return text;
}

}  // namespace

absl::Status Status(Invocation& invocation) {
  Parser parser(invocation, {"",
                             "Shows who is in each job, who waits for what, and who is missing.\n"
                             "Without --job it covers every job, whatever MUSTER_JOB says.",
                             "muster status\nmuster status --job llama --json"});
  const ClientFlags flags(parser, "the store", kInspectionTimeout);
  MUSTER_RETURN_IF_ERROR(parser.Parse(0, 0).status());
  MUSTER_ASSIGN_OR_RETURN(const auto session, Session::Create(flags.Options()));
  v1::Request request;
  request.mutable_status()->set_all_jobs(!flags.job);
  MUSTER_ASSIGN_OR_RETURN(const v1::Reply reply, session->Call(request));
  return Print(invocation.json ? ToJson(reply.status()) + "\n"
                               : Render(session->endpoint().ToString(), reply.status(), flags.job));
}

}  // namespace muster::cli
