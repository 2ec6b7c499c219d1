// One job: its keys, its lobby, its latest attempt, and which client belongs to which attempt.
#pragma once

#include <memory>
#include <optional>
#include <string>

#include "absl/container/flat_hash_map.h"
#include "absl/container/node_hash_map.h"
#include "server/core/attempt.h"
#include "server/core/guest_rounds.h"
#include "server/core/key_reads.h"
#include "server/core/key_space.h"
#include "server/core/lobby.h"
#include "server/core/torch/spaces.h"

namespace muster::state {
class Seat;
}

namespace muster::core {

class Job {
 public:
  Job(Context& context, std::string name);
  Job(const Job&) = delete;
  Job& operator=(const Job&) = delete;

  // Handles a valid request for this job, and may move its values out. If this returns a rivalry,
  // the call is unanswered and `request` unchanged.
  std::optional<Rivalry> Handle(const Call& call, v1::Request& request);
  // `client` has EXITED or is LOST. A lost one keeps its seat, to be told so if it returns.
  void Remove(const Client& client, v1::Presence how);
  void Forget(const Client& client);
  // `client`'s link has closed, or it has a new one. This matters only if it supervises.
  void Suspect(const Client& client);
  void Reinstate(const Client& client);
  void ClearKeys();

  // For loading. The attempt made last is the job's latest.
  std::shared_ptr<Attempt> MakeAttempt(Attempt::Charter charter,
                                       const std::vector<Member>& members);
  absl::Status LoadSeat(const state::Seat& saved, const ClientPtr& client,
                        const std::shared_ptr<Attempt>& attempt);

  KeySpace& keys() { return keys_; }
  torch::Spaces& torch() { return torch_; }
  const Lobby& lobby() const { return lobby_; }
  size_t CountConnectedMembers() const;

  v1::JobStatus Status(bool list_members) const;
  JobSummary Summarise() const;
  // Of the roster that runs or forms, else of PyTorch's clients, the guests or the last roster.
  std::vector<Tile> Tiles() const;
  // Whether an attempt runs or forms, its members have yet to go, or anyone waits.
  bool active() const;
  // Whether nobody is in it or waits on it.
  bool deserted() const;
  // Whether dropping the job would lose nothing but history.
  bool idle() const;
  // Whether it has, or has had, anything that `muster status` could show.
  bool has_history() const { return attempt_ != nullptr || keys_.size() > 0; }
  absl::Time last_used() const { return last_used_; }
  void MarkUsed() { last_used_ = context_.now; }

 private:
  struct Seat {
    std::shared_ptr<Attempt> attempt;
    RankSet ranks;
    // Acts for a member's rank, and is no member itself.
    bool attached = false;
  };

  void Write(const Call& call, v1::Request& request);
  std::optional<Rivalry> Join(const Call& call, const v1::Request& request);
  void Restore(const Joiner& joiner);
  void Attach(const Call& call, const v1::AttachRequest& request);
  void ActAsMember(const Call& call, v1::Request& request);
  void Reset(const Call& call, bool force);

  // Starts the next attempt if its roster is complete.
  void MaybeStart();
  // MaybeStart(), once whatever is changing now has finished.
  void MaybeStartSoon();
  void AddCasualties(v1::Problem& problem) const;
  const Seat* FindSeat(const Client& client) const;
  // Nothing takes the client's seat away.
  void SetSeat(const Client& client, std::optional<Seat> seat);
  void NoteMemberProcess(const Client& client, bool present);
  KeyView ViewOf(const Client& client) const;
  // Why a client that has `view` may no longer make this write, if it may not.
  std::optional<v1::Problem> RefuseLateWrite(const Client& client, const KeyView& view,
                                             const v1::Request& request) const;
  void NoteKey(absl::string_view key, KeySpace::Change change);

  Context& context_;
  const std::string name_;
  absl::Time last_used_;
  Account account_;
  KeySpace keys_;
  KeyReads key_reads_;
  torch::Spaces torch_;
  GuestRounds guest_rounds_;
  Lobby lobby_;
  std::shared_ptr<Attempt> attempt_;
  // By the client's serial.
  absl::node_hash_map<uint64_t, Seat> seats_;
  // The serials of the seated clients that have not gone, by their host and pid.
  absl::flat_hash_map<std::pair<std::string, uint32_t>, uint64_t> members_by_process_;
  Timer start_soon_;
};

}  // namespace muster::core
