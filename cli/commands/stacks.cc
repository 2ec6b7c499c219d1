// `muster stacks`, which prints the Python stacks of a running job's ranks.
#include "base/error.h"
#include "base/rank_set.h"
#include "cli/commands/commands.h"
#include "cli/flags/client_flags.h"
#include "cli/print_result.h"
#include "client/session.h"
#include "proto/messages.h"
#include "watch/render_stacks.h"

namespace muster::cli {
namespace {

// The nodes have kSurveyTime to answer, and this call may have to wait for another.
constexpr absl::Duration kStacksTimeout = absl::Seconds(15);

}  // namespace

absl::Status Stacks(Invocation& invocation) {
  Parser parser(invocation,
                {"",
                 "Prints the Python stack of every rank of a job that `muster run` is running.\n"
                 "Equal stacks are printed once, and the rarest come first.",
                 "muster stacks --job llama\nmuster stacks --job llama --rank 17"});
  const ClientFlags flags(parser, "the stacks", kStacksTimeout);
  RankSet ranks;
  parser.Option("--rank", "R", "Only these ranks, such as 3 or 0-7, with every frame and thread",
                [&ranks](const std::string& text) -> absl::Status {
                  MUSTER_ASSIGN_OR_RETURN(ranks, RankSet::Parse(text));
                  return ranks.empty() ? UsageError("no rank is given") : absl::OkStatus();
                });
  MUSTER_RETURN_IF_ERROR(parser.Parse(0, 0).status());
  v1::Request request;
  request.mutable_stacks()->set_ranks(ranks.ToString());
  MUSTER_ASSIGN_OR_RETURN(const auto session, flags.OpenSession());
  MUSTER_ASSIGN_OR_RETURN(const v1::Reply reply, session->Call(request));
  return Print(invocation.json ? ToJson(reply.stacks()) + "\n"
                               : watch::RenderStacks(reply.stacks(), /*in_full=*/!ranks.empty()));
}

}  // namespace muster::cli
