#include "server/core/persist/commit_history.h"

#include <algorithm>

#include "absl/strings/str_cat.h"
#include "base/error.h"
#include "server/core/common/state.pb.h"

namespace muster::core {
namespace {

// A client that has missed more loads than this is checked only by the number of its commit.
constexpr size_t kTermsMax = 256;

}  // namespace

absl::StatusOr<CommitHistory::Saved> CommitHistory::Find(const std::vector<Record>& records) {
  Saved found;
  bool has_id = false;
  for (const auto& [id, value] : records) {
    if (state::Store store;
        id.kind == RecordKind::kStore && value && store.ParseFromString(*value)) {
      has_id = true;
      found.store_id = store.id();
      found.terms.assign(store.terms().begin(), store.terms().end());
    } else if (id.kind == RecordKind::kCommit && !(value && found.last.ParseFromString(*value))) {
      return absl::DataLossError("the record of the last commit cannot be decoded");
    }
  }
  if (!has_id) return absl::DataLossError("the record of the store's id is missing");
  return found;
}

CommitHistory::CommitHistory(Context& context)
    : context_(context),
      store_record_(context.changes, {RecordKind::kStore, "", ""}, [this] { return SaveStore(); }) {
}

void CommitHistory::Load(const Saved& saved) {
  terms_ = saved.terms;
  taken_ = saved_ = saved.last;
}

void CommitHistory::StartCommit() {
  taken_.set_number(taken_.number() + 1);
  taken_.set_term(context_.options.seed);
  if (!std::exchange(has_started_term_, true)) {
    if (terms_.size() == kTermsMax) terms_.erase(terms_.begin());
    terms_.push_back(taken_);
    store_record_.MarkChanged();
  }
  context_.changes.Note({RecordKind::kCommit, "", ""},
                        [this] { return taken_.SerializeAsString(); });
}

absl::Status CommitHistory::CheckHas(const v1::Commit& seen) const {
  const auto next = std::ranges::upper_bound(terms_, seen.number(), {}, &v1::Commit::number);
  const bool is_same_term = next == terms_.begin() || std::prev(next)->term() == seen.term();
  if (seen.number() <= saved_.number() && is_same_term) return absl::OkStatus();
  return Error(absl::StatusCode::kDataLoss, "the store has gone back to an older copy of its state")
      .Note(absl::StrCat("it lacks commit ", seen.number(),
                         ", which this client has seen, as after a backup is restored"))
      .Note("what this client has read or written since that copy was made may be undone")
      .Hint("start the job again");
}

std::string CommitHistory::SaveStore() const {
  state::Store saved;
  saved.set_id(context_.options.store_id);
  saved.mutable_terms()->Assign(terms_.begin(), terms_.end());
  return saved.SerializeAsString();
}

}  // namespace muster::core
