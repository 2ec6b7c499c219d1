// One round of a barrier, broadcast or all-gather. It releases everyone or fails for everyone,
// with one reply that is built once. Which round a caller belongs in is for its table to say.
#pragma once

#include <functional>
#include <map>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "absl/status/statusor.h"
#include "base/rank_set.h"
#include "server/core/common/rank_summary.h"
#include "server/core/sessions/progress_notifier.h"
#include "server/core/sessions/session.h"

namespace muster::state {
class Series_Round;
}

namespace muster::core {

// One call of a collective, checked against its world.
struct Arrival {
  // Collectives with the same name but different groups are unrelated.
  using Series = std::pair<std::string, std::string>;

  // `held` is the ranks that the caller acts for. Moves the values out of `request`.
  static absl::StatusOr<Arrival> From(const Call& call, v1::Request& request, const RankSet& held,
                                      uint32_t world_size);

  Call call;
  v1::Request::OpCase kind;
  Series series;
  RankSet group;
  // The caller's ranks within the group.
  RankSet ranks;
  uint32_t root;
  std::vector<std::string> values;
  absl::Duration timeout;
};

class Round {
 public:
  // What its first arrival fixed.
  struct Shape {
    static Shape Of(const Arrival& first);

    v1::Request::OpCase kind;
    RankSet group;
    uint32_t root;
    // "barrier `init`".
    std::string title;
    std::string opener;
  };
  struct Hooks {
    // Says what is known of ranks that have not arrived.
    std::function<void(const RankSet& missing, RankSummary& rank_summary)> explain;
    // Called as the round's last act when its deadline has failed it. May destroy the round.
    std::function<void()> timed_out;
    // Called last when a call has stopped waiting. For guests it may destroy the round.
    std::function<void()> withdrawn;
  };

  // A guest's arrival is withdrawn with its call. A member's stays.
  Round(Context& context, Quota& quota, std::string job, Shape shape, Hooks hooks, bool of_guests);
  Round(const Round&) = delete;
  Round& operator=(const Round&) = delete;

  // Fails if `arrival` is of another kind, or has another root.
  absl::Status CheckShape(const Arrival& arrival) const;
  // None of the arrival's ranks may have arrived yet.
  void Enter(Arrival arrival);

  // Fails the round, if it is still open, because of the `gone` ranks.
  void FailBecauseOf(const RankSet& gone);
  void Fail(v1::Problem problem);
  // Adds a note to every later diagnosis.
  void AddNote(std::string note);
  // AddNote(), and sends a diagnosis now.
  void AddNoteAndNotify(std::string note);

  bool open() const { return outcome_ == nullptr; }
  // Whether it holds anything that clients would not resend to a store that had restarted.
  bool worth_saving() const { return !open() || has_detached_arrivals_; }
  void Save(state::Series_Round& saved) const;
  absl::Status Load(state::Series_Round& saved);

  const RankSet& group() const { return shape_.group; }
  const RankSet& arrived() const { return arrived_; }
  const std::string& title() const { return shape_.title; }
  // Whose call waits for `rank`, or for any rank if none is given. Null if nobody's.
  SessionPtr Waiter(std::optional<uint32_t> rank = std::nullopt) const;
  // Adds those of `ranks` that wait here, and returns them.
  RankSet AddWaiters(const RankSet& ranks, RankSummary& rank_summary) const;
  v1::Problem DescribeProgress() const;

 private:
  struct Waiting {
    Call call;
    RankSet ranks;
    Timer deadline;
  };
  struct Withdrawal {
    v1::Process process;
    absl::Time time;
  };

  void StoreValues(Arrival& arrival);
  void Withdraw(uint32_t first_rank);
  void TimeOut(absl::Duration timeout);
  void Finish(SharedReply outcome);
  v1::Problem Describe(const std::string& verb, const RankSet& culprits) const;

  Context& context_;
  const std::string job_;
  const Shape shape_;
  const std::string waiting_;
  const Hooks hooks_;
  const bool of_guests_;

  RankSet arrived_;
  // By first rank.
  std::map<uint32_t, Waiting> waiters_;
  std::map<uint32_t, Withdrawal> withdrawals_;
  std::map<uint32_t, std::string> values_;
  Reservation value_bytes_;
  bool has_detached_arrivals_ = false;
  std::vector<std::string> notes_;
  std::optional<ProgressNotifier> notifier_;
  SharedReply outcome_;
};

}  // namespace muster::core
