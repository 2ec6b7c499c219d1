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
#include "server/core/client.h"
#include "server/core/reporter.h"
#include "server/core/roll_call.h"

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

// The collective that `request` holds, whichever kind it is.
v1::CollectiveRequest& CollectiveOf(v1::Request& request);

class Round {
 public:
  struct Hooks {
    // Says what is known of ranks that have not arrived.
    std::function<void(const RankSet& missing, RollCall& roll)> explain;
    // Called as the round's last act when its deadline has failed it. May destroy the round.
    std::function<void()> timed_out;
  };

  // `first` gives the round its shape, and has yet to Enter(). A guest's arrival is withdrawn with
  // its call, after which `withdrawn` is called, and may destroy the round; members pass none.
  Round(Context& context, std::string job, const Arrival& first, Hooks hooks,
        std::function<void()> withdrawn = nullptr);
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
  void Recall(std::string note);
  // Recall(), and sends a diagnosis now.
  void Remark(std::string note);

  bool open() const { return outcome_ == nullptr; }
  const RankSet& group() const { return group_; }
  const RankSet& arrived() const { return arrived_; }
  // "barrier `init`".
  const std::string& title() const { return title_; }
  // Whose call waits for `rank`, or for any rank if none is given. Null if nobody's.
  ClientPtr Waiter(std::optional<uint32_t> rank = std::nullopt) const;
  // Adds those of `ranks` that wait here, and returns them.
  RankSet AddWaiters(const RankSet& ranks, RollCall& roll) const;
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

  void Keep(Arrival& arrival);
  void Withdraw(uint32_t first_rank);
  void TimeOut(absl::Duration timeout);
  void Finish(SharedReply outcome);
  v1::Problem Describe(const std::string& verb, const RankSet& culprits) const;

  Context& context_;
  const std::string job_;
  const v1::Request::OpCase kind_;
  const RankSet group_;
  const uint32_t root_;
  const std::string title_;
  const std::string waiting_;
  const std::string opener_;
  const Hooks hooks_;
  const std::function<void()> withdrawn_;

  RankSet arrived_;
  // By first rank.
  std::map<uint32_t, Waiting> waiters_;
  std::map<uint32_t, Withdrawal> withdrawals_;
  std::map<uint32_t, std::string> values_;
  size_t value_bytes_ = 0;
  std::vector<std::string> remarks_;
  std::optional<Reporter> reporter_;
  SharedReply outcome_;
};

}  // namespace muster::core
