#include "server/core/sessions/conflicts.h"

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "base/limits.h"
#include "base/message_text.h"
#include "proto/describe.h"
#include "proto/problem.h"
#include "server/core/common/world_spec.h"

namespace muster::core {
namespace {

Conflict Between(const SessionPtr& holder, const Session& caller, std::string message,
                 const std::string& held, const std::string& wanted, std::string hint) {
  return {holder, MakeProblem(v1::Problem::CONFLICT, std::move(message),
                              {absl::StrCat("first ", Describe(holder->process()), held),
                               absl::StrCat("then ", Describe(caller.process()), wanted)},
                              std::move(hint))};
}

}  // namespace

Conflict WorldSizeConflict(const std::string& job, const SessionPtr& holder, const v1::World& held,
                           const Session& caller, const v1::World& wanted) {
  return Between(holder, caller, "processes disagree on the world size of job " + Quoted(job),
                 " said " + DescribeSize(held), " said " + DescribeSize(wanted),
                 "give all the same size; if these are two jobs, name each (--job, MUSTER_JOB)");
}

Conflict PositionConflict(const std::string& job, const SessionPtr& holder, const Session& caller,
                          const RankSet& positions, absl::string_view noun) {
  return Between(holder, caller,
                 absl::StrCat(positions.Describe(noun), positions.size() == 1 ? " is" : " are",
                              " claimed twice in job ", Quoted(job)),
                 ", which is still running", "",
                 absl::StrCat("give each process its own ", noun,
                              "; if these are two jobs, name each (--job, MUSTER_JOB)"));
}

Conflict CommandConflict(const std::string& job, const SessionPtr& holder, const Session& caller) {
  return Between(
      holder, caller,
      "processes disagree on the user, the program or its arguments in job " + Quoted(job), "",
      ", which may be of another job",
      "name the job with MUSTER_JOB; the processes of a named job may differ");
}

Conflict SettingConflict(const std::string& job, const SessionPtr& holder, const std::string& held,
                         const Session& caller, const std::string& wanted,
                         const std::string& name) {
  return Between(
      holder, caller,
      absl::StrCat("processes disagree on ", Printable(name), " in job ", Quoted(job)),
      " said " + Quoted(held), " said " + Quoted(wanted),
      job == kDefaultJob
          ? "make them agree, or name the job with --job or MUSTER_JOB; two jobs need a name each"
          : "make them agree; if these are two jobs, name each (--job, MUSTER_JOB)");
}

std::string DescribeRefusal(const v1::Problem& refusal) {
  return absl::StrCat("a call was refused: ", refusal.message(), ": ",
                      absl::StrJoin(refusal.notes(), "; "));
}

}  // namespace muster::core
