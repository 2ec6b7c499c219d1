// One round of a barrier, a broadcast or an all-gather. A round either releases all its callers or
// fails for all of them, with one reply that is built once.
//
// MemberCollectives or GuestCollectives owns it, and decides which round a call belongs to. Only
// the thread that calls the Store may use it.
#pragma once

#include <functional>
#include <map>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "absl/status/statusor.h"
#include "base/rank_set.h"
#include "server/core/collectives/many_rounds.h"
#include "server/core/common/rank_summary.h"
#include "server/core/sessions/progress_notifier.h"
#include "server/core/sessions/session.h"

namespace muster::state {
class Series_Round;
}

namespace muster::core {

// One call of a collective, after it has been checked against its world.
struct Arrival {
  // A collective's name, and its group unless that is the whole world. Collectives with the same
  // name but different groups are unrelated.
  using Series = std::pair<std::string, std::string>;

  // Checks the request, and moves its values out. `held` is the ranks that the caller acts for.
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
  // What the first call fixed, and every later call must agree with.
  struct Shape {
    static Shape Of(const Arrival& first);

    v1::Request::OpCase kind;
    RankSet group;
    uint32_t root;
    // Such as "barrier `init`".
    std::string title;
    // Describes the first caller, as in "rank 0 (gpu-01, pid 412)".
    std::string opener;
  };
  struct Hooks {
    // Adds what is known of the ranks that have not arrived.
    std::function<void(const RankSet& missing, RankSummary& rank_summary)> explain;
    // Is called after a timeout has failed the round. It may destroy the round.
    std::function<void()> timed_out;
    // Is called after a call has stopped waiting. It may destroy a round of guests.
    std::function<void()> withdrawn;
  };

  // When a guest's call is withdrawn, the guest no longer counts as arrived. A member still does.
  Round(Context& context, Quota& quota, ManyRounds& many_rounds, std::string job, Shape shape,
        Hooks hooks, bool of_guests);
  Round(const Round&) = delete;
  Round& operator=(const Round&) = delete;

  // Fails if `arrival` is of another kind, or has another root.
  absl::Status CheckShape(const Arrival& arrival) const;
  // Makes the call wait, and ends the round if it was the last. None of its ranks may have arrived
  // before.
  void Enter(Arrival arrival);

  // Fails the round, if it is still open, because of the `gone` ranks.
  void FailBecauseOf(const RankSet& gone);
  void Fail(v1::Problem problem);
  // Adds a note to every later diagnosis.
  void AddNote(std::string note);
  // Does as AddNote(), and sends a progress report now.
  void AddNoteAndNotify(std::string note);
  // Makes every later diagnosis say that `other` is a round of the same name, which guests have
  // entered if this one is of members, or the reverse.
  void NoteMix(const Round& other);

  bool open() const { return outcome_ == nullptr; }
  // Returns whether the round holds anything that clients would not resend to a store that had
  // restarted.
  bool worth_saving() const { return !open() || has_detached_arrivals_; }
  void Save(state::Series_Round& saved) const;
  absl::Status Load(state::Series_Round& saved);

  const RankSet& group() const { return shape_.group; }
  const RankSet& arrived() const { return arrived_; }
  const std::string& title() const { return shape_.title; }
  // Returns the session whose call waits for `rank`, or any waiting session if no rank is given.
  // Returns null if there is none.
  SessionPtr Waiter(std::optional<uint32_t> rank = std::nullopt) const;
  // Adds to the summary the call that waits for `rank`. Returns false if there is none.
  bool AddWaiter(uint32_t rank, RankSummary& rank_summary) const;
  v1::Problem DescribeProgress() const;

  void CheckInvariants(Invariants& invariants) const;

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
  // Takes the states of the ranks from `shared`, unless that is null.
  v1::Problem Describe(const std::string& verb, const RankSet& culprits,
                       const ManyRounds::Diagnosis* shared) const;

  Context& context_;
  ManyRounds& many_rounds_;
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
  // Whether a member counts as arrived although its call no longer waits.
  bool has_detached_arrivals_ = false;
  std::vector<std::string> notes_;
  // Set by NoteMix().
  std::string mix_note_;
  std::optional<ProgressNotifier> notifier_;
  SharedReply outcome_;
};

}  // namespace muster::core
