// Diagnoses the case in which many rounds wait for the same ranks, as when each rank has put its
// own number in a barrier's name. A round's own diagnosis describes every rank that it waits for,
// so N such rounds would cost N times N. These rounds share one diagnosis instead.
//
// MemberCollectives and GuestCollectives each own one. Only the thread that calls the Store may use
// it.
#pragma once

#include <functional>
#include <map>
#include <string>
#include <utility>
#include <vector>

#include "base/rank_set.h"
#include "server/core/collectives/recent_timeouts.h"
#include "server/core/common/context.h"
#include "server/core/common/rank_summary.h"

namespace muster::core {

class Round;

// Separate collectives look the same as one whose names differ, so the advice is conditional.
inline constexpr const char* kNamesHint =
    "if these are meant to be one collective, the names differ: give every rank the same name, "
    "without its rank or host";

class ManyRounds {
 public:
  // What holds for all the rounds that share it.
  struct Diagnosis {
    // Adds the notes, and the states of `missing`, which are the ranks that one round waits for.
    void AddDetails(const RankSet& missing, v1::Problem& problem) const;

    // Such as "64 ranks wait under 64 names, ...".
    std::string summary;
    // Empty if the usual hint applies.
    std::string hint;
    // The ranks that have entered none of the rounds, and the notes on them. Both are empty unless
    // the rounds have one group.
    RankSet absent;
    std::vector<std::string> notes;
    // What is known of the groups' ranks. It is empty if that is too much to go through for each
    // round.
    std::vector<std::pair<RankSet, v1::MemberState>> states;
    // Set once a timeout has been logged with this diagnosis, so that the others are not.
    bool is_logged = false;
  };

  // `list` returns all the owner's rounds, and `explain` adds what is known of the given ranks.
  ManyRounds(Context& context, std::function<std::vector<const Round*>()> list,
             std::function<void(const RankSet&, RankSummary&)> explain);

  // Call this when a rank has entered or left a round, or is gone. A round that times out is no
  // change, so that the others that time out with it get the same diagnosis.
  void NoteChange() { ++changes_; }
  // Returns the diagnosis that an open `round` shares, or null if it should build its own. The
  // pointer is valid until the next call.
  Diagnosis* Find(const Round& round);
  // Returns one description for each open round, or for each set of them that shares a diagnosis.
  std::vector<v1::Problem> DescribeWaits();
  RecentTimeouts& timeouts() { return timeouts_; }

 private:
  void Rebuild();
  Diagnosis* FindBuilt(const Round& round);
  // Returns the notes and the shortened data on `ranks`.
  v1::Problem Explain(const RankSet& ranks) const;
  Diagnosis DiagnoseGroup(const std::vector<const Round*>& rounds) const;

  Context& context_;
  const std::function<std::vector<const Round*>()> list_;
  const std::function<void(const RankSet&, RankSummary&)> explain_;
  RecentTimeouts timeouts_;
  // By the text of the group. The empty string stands for the rounds of all other groups.
  std::map<std::string, Diagnosis> diagnoses_;
  absl::Time built_ = absl::InfinitePast();
  // How many rounds there were then, and how many changes there have been since.
  size_t rounds_ = 0;
  size_t changes_ = 0;
};

}  // namespace muster::core
