#include "check/run/take_part.h"

#include <algorithm>
#include <string>
#include <vector>

#include "absl/strings/str_cat.h"
#include "base/error.h"
#include "base/limits.h"
#include "check/report/render_report.h"
#include "check/run/node_group.h"
#include "check/run/store_path.h"
#include "proto/messages.h"

namespace muster::check {
namespace {

constexpr const char* kStepKeysPrefix = "steps/";
// So many keys are read, written or deleted in one request.
constexpr size_t kKeysAtOnce = 256;
// A judge may have to go through all the responses so far, and gets this long for each. It is about
// twenty times what that takes.
constexpr absl::Duration kJudgingTimePerResponse = absl::Milliseconds(2);

using Entries = std::vector<std::pair<std::string, std::string>>;

// Calls `use` with each run of up to kKeysAtOnce consecutive items, until it fails.
template <typename Item, typename Use>
absl::Status InBatches(const std::vector<Item>& items, Use use) {
  for (auto begin = items.begin(); begin != items.end();) {
    const auto end = begin + std::min<ptrdiff_t>(kKeysAtOnce, items.end() - begin);
    MUSTER_RETURN_IF_ERROR(use(std::vector<Item>(begin, end)));
    begin = end;
  }
  return absl::OkStatus();
}

template <typename Message>
absl::StatusOr<Message> ParseFromNode(const std::string& bytes) {
  if (Message message; message.ParseFromString(bytes)) return message;
  return Failure("another node sent something that this muster cannot read")
      .Hint("run the same version of muster on every node");
}

class Participant final : public Nodes {
 public:
  Participant(Client& client, const Role& role)
      : client_(client),
        role_(role),
        me_(client.membership().value_or(Membership())),
        prefix_(absl::StrCat(kStepKeysPrefix, me_.run_id, "/", me_.attempt, "/")),
        group_(client, me_) {}

  absl::StatusOr<CheckResult> Run() {
    Instruction first;
    first.mutable_identify();
    MUSTER_RETURN_IF_ERROR(Respond(first));
    while (true) {
      MUSTER_ASSIGN_OR_RETURN(std::optional<Decision> decision,
                              group_.first() == me_.node_rank ? Lead() : ShareDecision({}));
      if (!decision) continue;
      if (decision->has_problem()) return refusal_.ok() ? ToStatus(decision->problem()) : refusal_;
      if (decision->has_summary()) return Finish(*std::move(decision));
      MUSTER_RETURN_IF_ERROR(FollowInstruction());
    }
  }

  absl::StatusOr<std::map<int, Response>> Ask(const Instruction& common,
                                              const Instruct& instruct) override {
    if (steps_judged_ == losses_by_step_.size()) {
      Entries entries;
      for (const int node : group_.present()) {
        Instruction instruction = common;
        if (instruct) instruct(node, instruction);
        entries.emplace_back(InstructionKey(node), instruction.SerializeAsString());
      }
      MUSTER_RETURN_IF_ERROR(Write(entries));
      const absl::StatusOr<std::optional<Decision>> shared = ShareDecision({});
      interruption_ = shared.ok() && *shared ? FollowInstruction() : shared.status();
      if (!interruption_->ok() || !*shared) return absl::AbortedError("");
      interruption_.reset();
    }
    return ReadResponses(steps_judged_++);
  }

  const std::map<int, LostNode>& lost() const override { return judged_losses_; }

  absl::StatusOr<std::map<int, Inventory>> FetchBlocked() override {
    return FetchBlockedNodes(client_, me_);
  }

 private:
  std::string ResponsePrefix(size_t step) const { return absl::StrCat(prefix_, step, "/"); }
  // The judge's keys have its rank in them, since one that was dropped may still be writing.
  std::string InstructionKey(int node) const {
    return absl::StrCat(prefix_, "from-", group_.first(), "/", node);
  }
  std::string ReportKey(int judge, uint32_t piece) const {
    return absl::StrCat(prefix_, "from-", judge, "/report/", piece);
  }

  absl::Status Write(const Entries& entries) {
    return InBatches(entries, [this](const Entries& batch) { return client_.MultiSet(batch); });
  }

  absl::Status Respond(const Instruction& instruction) {
    MUSTER_ASSIGN_OR_RETURN(const Response response, role_.carry_out(instruction));
    refusal_ = client_.Set(absl::StrCat(ResponsePrefix(losses_by_step_.size()), me_.node_rank),
                           response.SerializeAsString());
    // If the store is full, this node stays, so that it is not blamed for having vanished.
    if (!refusal_.ok() && !absl::IsResourceExhausted(refusal_)) return refusal_;
    MUSTER_RETURN_IF_ERROR(group_.Meet(role_.timeout));
    losses_by_step_.push_back(group_.lost().size());
    return absl::OkStatus();
  }

  absl::Status FollowInstruction() {
    MUSTER_ASSIGN_OR_RETURN(const std::string bytes,
                            client_.Get(InstructionKey(me_.node_rank), role_.timeout));
    MUSTER_ASSIGN_OR_RETURN(const Instruction instruction, ParseFromNode<Instruction>(bytes));
    return Respond(instruction);
  }

  // Returns the judge's `decision`, or nullopt if a node was lost and the check must be judged
  // again.
  absl::StatusOr<std::optional<Decision>> ShareDecision(const Decision& decision) {
    const absl::Duration judging_time =
        kJudgingTimePerResponse * me_.node_count * static_cast<int64_t>(losses_by_step_.size());
    MUSTER_ASSIGN_OR_RETURN(
        const std::optional<std::string> bytes,
        group_.HearFirst(decision.SerializeAsString(),
                         role_.timeout + absl::Floor(judging_time, absl::Seconds(1))));
    if (!bytes) {
      losses_by_step_.back() = group_.lost().size();
      return std::nullopt;
    }
    MUSTER_ASSIGN_OR_RETURN(Decision shared, ParseFromNode<Decision>(*bytes));
    return std::optional(std::move(shared));
  }

  // Judges the check from its first step, and returns the last decision as ShareDecision() does.
  absl::StatusOr<std::optional<Decision>> Lead() {
    steps_judged_ = 0;
    judged_losses_.clear();
    absl::StatusOr<Report> report = role_.judge(*this);
    if (const std::optional<absl::Status> status = std::exchange(interruption_, std::nullopt)) {
      MUSTER_RETURN_IF_ERROR(*status);
      return std::nullopt;
    }
    Decision decision;
    const absl::Status status =
        report.ok() ? Conclude(*std::move(report), decision) : report.status();
    if (!status.ok()) {
      // The others are told of any trouble that is not this node's own.
      if (!absl::IsResourceExhausted(status) && !absl::IsInternal(status)) return status;
      *decision.mutable_problem() = ToProblem(status);
    }
    return ShareDecision(decision);
  }

  absl::StatusOr<std::map<int, Response>> ReadResponses(size_t step) {
    while (judged_losses_.size() < losses_by_step_[step])
      judged_losses_.insert(group_.lost()[judged_losses_.size()]);
    MUSTER_ASSIGN_OR_RETURN(const auto written, client_.List(ResponsePrefix(step)));
    std::vector<int> nodes;
    std::vector<std::string> keys;
    for (int node = 0; node < me_.node_count; ++node) {
      if (judged_losses_.contains(node)) continue;
      nodes.push_back(node);
      keys.push_back(absl::StrCat(ResponsePrefix(step), node));
      if (std::ranges::binary_search(written, keys.back())) continue;
      return Error(absl::StatusCode::kResourceExhausted,
                   absl::StrCat("the store does not have the results of node ", node))
          .Hint("the store or its disk may be full; that node's output says why");
    }
    std::map<int, Response> responses;
    MUSTER_RETURN_IF_ERROR(InBatches(keys, [&](const auto& batch) -> absl::Status {
      MUSTER_ASSIGN_OR_RETURN(const auto values, client_.MultiGet(batch, role_.timeout));
      for (const std::string& bytes : values) {
        MUSTER_ASSIGN_OR_RETURN(Response response, ParseFromNode<Response>(bytes));
        responses.emplace_hint(responses.end(), nodes[responses.size()], std::move(response));
      }
      return absl::OkStatus();
    }));
    return responses;
  }

  // The report is stored in pieces that are too small for any limit on values or replies.
  absl::Status Conclude(Report report, Decision& decision) {
    const std::string bytes = report.SerializeAsString();
    Entries pieces;
    for (uint32_t piece = 0; piece * kReportPieceBytes < bytes.size(); ++piece)
      pieces.emplace_back(ReportKey(me_.node_rank, piece),
                          bytes.substr(piece * kReportPieceBytes, kReportPieceBytes));
    MUSTER_RETURN_IF_ERROR(Write(pieces));
    decision.set_report_pieces(static_cast<uint32_t>(pieces.size()));
    *decision.mutable_summary() = MakeSummary(report);
    own_report_ = std::move(report);
    return absl::OkStatus();
  }

  absl::StatusOr<Report> FetchReport(int judge, uint32_t pieces) {
    std::string bytes;
    for (uint32_t piece = 0; piece < pieces; ++piece) {
      MUSTER_ASSIGN_OR_RETURN(const auto part, client_.Get(ReportKey(judge, piece), role_.timeout));
      bytes += part;
    }
    return ParseFromNode<Report>(bytes);
  }

  absl::StatusOr<CheckResult> Finish(Decision decision) {
    CheckResult result = {std::move(*decision.mutable_summary())};
    const int judge = group_.first();
    result.has_judged = judge == me_.node_rank;
    if (result.has_judged) {
      result.report = std::move(own_report_);
    } else if (role_.wants_report) {
      MUSTER_ASSIGN_OR_RETURN(result.report, FetchReport(judge, decision.report_pieces()));
    }
    // The store's host must stay until all have the report and it is published. The verdict stands
    // whatever happens now.
    for (int publisher = -1; std::exchange(publisher, group_.first()) != group_.first();) {
      if (publisher == me_.node_rank && role_.publish) {
        const absl::StatusOr<Report> report =
            result.report ? *result.report : FetchReport(judge, decision.report_pieces());
        if (report.ok()) role_.publish(*report);
      }
      if (!group_.Meet(role_.timeout).ok()) return result;
    }
    result.cleans_up = group_.first() == me_.node_rank;
    return result;
  }

  static constexpr size_t kReportPieceBytes = kSmallBytes - 1024;

  Client& client_;
  const Role& role_;
  const Membership me_;
  const std::string prefix_;
  NodeGroup group_;
  // For each step that the nodes have finished, how many of the group's losses count for it.
  std::vector<size_t> losses_by_step_;
  // Why the store did not take this node's last response, if it did not.
  absl::Status refusal_;

  // The rest is used only while this node judges.
  size_t steps_judged_ = 0;
  std::map<int, LostNode> judged_losses_;
  // Set if Ask() has stopped the judging. It is OK if a node was lost and the check must be judged
  // again, and otherwise says why this node cannot go on.
  std::optional<absl::Status> interruption_;
  Report own_report_;
};

}  // namespace

absl::StatusOr<CheckResult> TakePart(Client& client, const Role& role) {
  return Participant(client, role).Run();
}

absl::Status DeleteStepKeys(Client& client) {
  MUSTER_ASSIGN_OR_RETURN(const std::vector<std::string> keys, client.List(kStepKeysPrefix));
  return InBatches(keys, [&client](const auto& batch) { return client.Delete(batch).status(); });
}

}  // namespace muster::check
