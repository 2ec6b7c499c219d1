#include "server/core/job.h"

#include <algorithm>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "base/error.h"
#include "base/host_list.h"
#include "base/text.h"
#include "proto/describe.h"
#include "proto/messages.h"
#include "proto/problem.h"
#include "server/core/terms.h"

namespace muster::core {
namespace {

// Past this many members in one state, `muster status` gets them as ranges.
constexpr size_t kListedSinglyMax = 4096;

std::string NewRunId(Context& context) {
  return absl::StrFormat("%s-%06x",
                         absl::FormatTime("%Y%m%d-%H%M%S", context.now, absl::UTCTimeZone()),
                         context.random() % 0x1000000);
}

// They are saved with every change to the attempt.
constexpr size_t kWorksMax = 256;

absl::StatusOr<Joiner> MakeJoiner(const std::string& job, const Call& call,
                                  const v1::Request& request, const Options& options) {
  Joiner joiner = {call, request.join(), TimeoutOf(request), std::nullopt};
  v1::JoinRequest& join = joiner.request;
  join.set_rank_count(std::max(join.rank_count(), 1U));
  MUSTER_ASSIGN_OR_RETURN(*join.mutable_world(), CompleteWorld(join.world(), options));
  MUSTER_RETURN_IF_ERROR(
      CheckInRange(job, *call.client(), join.position(), joiner.width(), join.world()));
  MUSTER_RETURN_IF_ERROR(options.CheckRoomFor(join.world().min() / joiner.width()));
  return joiner;
}

uint64_t ValueBytes(const v1::CollectiveRequest& collective) {
  uint64_t bytes = 0;
  for (const std::string& value : collective.values()) bytes += value.size();
  return bytes;
}

}  // namespace

Job::Job(Context& context, std::string name)
    : context_(context),
      name_(std::move(name)),
      last_used_(context.now),
      account_(context.account, name_, context.options.limits.job_bytes),
      keys_(account_, std::bind_front(&Job::NoteKey, this)),
      key_reads_(context, name_, keys_, [this](v1::Problem& problem) { AddCasualties(problem); }),
      torch_(context, name_, keys_),
      guest_rounds_(context, account_, name_),
      lobby_(context, name_, {[this] { return attempt_.get(); }, [this] { MaybeStartSoon(); }}) {}

std::optional<Rivalry> Job::Handle(const Call& call, v1::Request& request) {
  last_used_ = context_.now;
  switch (request.op_case()) {
    case v1::Request::kGet:
    case v1::Request::kWait:
      key_reads_.Await(call, ViewOf(*call.client()), request);
      break;
    case v1::Request::kList:
      key_reads_.List(call, ViewOf(*call.client()), request.list().prefix());
      break;
    case v1::Request::kBarrier:
    case v1::Request::kBroadcast:
    case v1::Request::kAllGather:
      if (const absl::Status room = account_.CheckRoom(ValueBytes(*MutableCollectiveOf(request)));
          !room.ok()) {
        call.Fail(room);
        break;
      }
      if (MutableCollectiveOf(request)->has_rank()) return guest_rounds_.Enter(call, request);
      ActAsMember(call, request);
      break;
    case v1::Request::kReportExit:
    case v1::Request::kEnd:
    case v1::Request::kWatch:
    case v1::Request::kNotice:
      ActAsMember(call, request);
      break;
    case v1::Request::kJoin:
      return Join(call, request);
    case v1::Request::kAttach:
      Attach(call, request.attach());
      break;
    case v1::Request::kLeave:
      Remove(*call.client(), v1::EXITED);
      call.Succeed();
      break;
    case v1::Request::kReset:
      Reset(call, request.reset().force());
      break;
    default:
      Write(call, request);
  }
  return std::nullopt;
}

const Job::Seat* Job::FindSeat(const Client& client) const {
  const auto it = seats_.find(client.serial());
  return it == seats_.end() ? nullptr : &it->second;
}

std::optional<Rivalry> Job::Join(const Call& call, const v1::Request& request) {
  const Client& client = *call.client();
  absl::StatusOr<Joiner> joiner = MakeJoiner(name_, call, request, context_.options);
  if (lobby_.Contains(client)) joiner = absl::Status(UsageError("this client is already joining"));
  if (!joiner.ok()) {
    call.Fail(joiner.status());
    return std::nullopt;
  }
  if (joiner->request.has_restore()) {
    Restore(*joiner);
    return std::nullopt;
  }
  if (std::optional<Rivalry> rivalry = lobby_.FindRival(*joiner)) return rivalry;

  if (const Seat* seat = FindSeat(client); seat != nullptr && seat->attached) {
    Forget(client);
  } else if (seat != nullptr) {
    // The seat stays until it is replaced, so a join that is retried is still a survivor's.
    if (seat->attempt->charter().run_id == attempt_->charter().run_id) {
      joiner->previous_rank = seat->ranks.first();
    }
    seat->attempt->Remove(seat->ranks.first(), v1::EXITED);
  }
  // One that comes after a loss may be the rerun of a job that is dying, and so is no spare.
  joiner->spare = !joiner->previous_rank && attempt_ != nullptr && attempt_->intact();
  lobby_.Add(*std::move(joiner));
  MaybeStart();
  return std::nullopt;
}

std::shared_ptr<Attempt> Job::MakeAttempt(Attempt::Charter charter,
                                          const std::vector<Member>& members) {
  if (charter.serial == 0) charter.serial = ++context_.last_serial;
  charter.torch_prefix = torch_.StartAttempt(charter.torch_prefix);
  return attempt_ = std::make_shared<Attempt>(context_, account_, std::move(charter), members,
                                              [this] { MaybeStartSoon(); });
}

void Job::MaybeStartSoon() {
  start_soon_ = context_.After(absl::ZeroDuration(), [this] { MaybeStart(); });
}

void Job::MaybeStart() {
  if (attempt_ != nullptr && attempt_->ends_run()) {
    v1::Problem problem = DescribeEnding(name_, attempt_->State());
    if (!attempt_->failed()) {
      problem.set_code(v1::Problem::RUN_OVER);
      lobby_.DismissSparesOfOtherWork(attempt_->charter().works);
    }
    lobby_.DismissSpares(problem);
  }
  if (const std::optional<Lobby::Roster> roster = lobby_.Close()) {
    Attempt::Charter charter;
    charter.job = name_;
    charter.number = attempt_ == nullptr ? 1 : attempt_->charter().number + 1;
    charter.world = roster->front().first.request.world();
    std::vector<Member> members;
    std::vector<std::string> hosts;
    for (const auto& [joiner, place] : *roster) {
      members.push_back({joiner.call.client(), place, FromProto(joiner.request.hold_place()),
                         joiner.request.supervises()});
      hosts.push_back(joiner.call.client()->process().host());
      charter.agreed.insert(joiner.request.agree().begin(), joiner.request.agree().end());
      if (charter.command.digest().empty()) charter.command = joiner.request.command();
      if (!joiner.request.work().empty() && charter.works.size() < kWorksMax) {
        charter.works.insert(joiner.request.work());
      }
      if (charter.launcher_attempt.empty() && !joiner.request.supervises()) {
        charter.launcher_attempt = joiner.call.client()->view().attempt;
      }
      if (joiner.previous_rank) {
        charter.run_id = attempt_->charter().run_id;
        charter.restart_count = attempt_->charter().restart_count + (attempt_->failed() ? 1 : 0);
      }
    }
    if (charter.run_id.empty()) charter.run_id = NewRunId(context_);
    MakeAttempt(charter, members);
    context_.Log(Event::Type::kAttemptStarted, name_,
                 absl::StrCat("attempt ", charter.number, " of job ", Quoted(name_),
                              " started: ", Count(attempt_->world_size(), "rank"), " on ",
                              Printable(FoldHosts(std::move(hosts))), ", run ", charter.run_id));
    for (const auto& [joiner, place] : *roster) {
      const RankSet ranks = RankSet::Span(place.rank, place.rank_count);
      SetSeat(*joiner.call.client(), Seat{attempt_, ranks});
      joiner.call.client()->MarkPlaced();
      v1::Reply reply;
      *reply.mutable_membership() = attempt_->MembershipOf(ranks);
      joiner.call.Answer(std::move(reply));
    }
  }
  if (attempt_ != nullptr) attempt_->SetQueued(static_cast<uint32_t>(lobby_.size()));
}

void Job::Attach(const Call& call, const v1::AttachRequest& request) {
  if (attempt_ == nullptr || request.attempt() != attempt_->charter().number ||
      (!request.run_id().empty() && request.run_id() != attempt_->charter().run_id)) {
    return call.Fail(MakeProblem(
        v1::Problem::PEER_FAILED,
        absl::StrCat("attempt ", request.attempt(), " of job ", Quoted(name_), " is not running"),
        {attempt_ == nullptr ? "this store knows of no attempt of that job"
                             : absl::StrCat("the latest is attempt ", attempt_->charter().number,
                                            ", of run ", attempt_->charter().run_id)},
        "this process is left from an earlier launch, or inherited MUSTER_ATTEMPT by mistake"));
  }
  v1::World world;
  world.set_min(attempt_->world_size());
  world.set_max(attempt_->world_size());
  if (auto in_range = CheckInRange(name_, *call.client(), request.rank(), 1, world);
      !in_range.ok()) {
    return call.Fail(in_range);
  }
  if (const auto refusal = attempt_->Refusal(request.rank())) return call.Fail(*refusal);
  const Seat* seat = FindSeat(*call.client());
  if ((seat != nullptr && !seat->attached) || lobby_.Contains(*call.client())) {
    return call.Fail(UsageError("this client has joined, so it cannot attach as well"));
  }
  Forget(*call.client());
  const RankSet ranks = RankSet::Of(request.rank());
  SetSeat(*call.client(), Seat{attempt_, ranks, true});
  attempt_->Attach(request.rank(), call.client());
  v1::Reply reply;
  *reply.mutable_membership() = attempt_->MembershipOf(ranks);
  call.Answer(std::move(reply));
}

void Job::ActAsMember(const Call& call, v1::Request& request) {
  const Seat* seat = FindSeat(*call.client());
  if (seat == nullptr) {
    return call.Fail(UsageError(absl::StrCat("this client has not joined job ", Quoted(name_)))
                         .Hint("join first; a collective can instead be given a rank and a size"));
  }
  Attempt& attempt = *seat->attempt;
  if (request.has_watch()) {
    return attempt.Watch(call, request.watch().seen_version(), TimeoutOf(request));
  }
  if (request.has_end()) {
    if (request.end().attempt() != attempt.charter().number) {
      return call.Fail(
          MakeProblem(v1::Problem::CONFLICT,
                      absl::StrCat("cannot end attempt ", request.end().attempt(),
                                   ": this client belongs to attempt ", attempt.charter().number)));
    }
    attempt.End(request.end().ending());
    key_reads_.ReportNow();
    return attempt.Watch(call, 0, absl::ZeroDuration());
  }
  if (request.has_notice()) {
    attempt.SetNotice(request.notice());
    return call.Succeed();
  }
  if (request.has_report_exit()) {
    if (!seat->ranks.Contains(request.report_exit().rank())) {
      return call.Fail(
          MakeProblem(v1::Problem::CONFLICT,
                      absl::StrCat("cannot report on rank ", request.report_exit().rank(),
                                   ": this client holds ", seat->ranks.Describe())));
    }
    attempt.ReportExit(request.report_exit().rank());
    return call.Succeed();
  }
  if (const auto refusal = attempt.Refusal(seat->ranks.first())) return call.Fail(*refusal);
  absl::StatusOr<Arrival> arrival = Arrival::From(call, request, seat->ranks, attempt.world_size());
  if (!arrival.ok()) return call.Fail(arrival.status());
  attempt.rounds().Enter(*std::move(arrival));
}

void Job::Remove(const Client& client, v1::Presence how) {
  // In a container that restarts, the next process may have the same pid.
  NoteMemberProcess(client, /*present=*/false);
  const Seat* seat = FindSeat(client);
  if (seat == nullptr) return;
  last_used_ = context_.now;
  if (!seat->attached) {
    seat->attempt->Remove(seat->ranks.first(), how);
    if (how == v1::LOST) key_reads_.ReportNow();
  }
  if (how == v1::EXITED) Forget(client);
}

void Job::Forget(const Client& client) {
  const Seat* seat = FindSeat(client);
  if (seat == nullptr) return;
  if (seat->attached) seat->attempt->Detach(seat->ranks.first(), client);
  SetSeat(client, std::nullopt);
}

void Job::Reset(const Call& call, bool force) {
  const bool running = attempt_ != nullptr && attempt_->running();
  if (running && !force) {
    return call.Fail(MakeProblem(
        v1::Problem::CONFLICT, absl::StrCat("cannot reset job ", Quoted(name_), ": it is running"),
        {absl::StrCat("attempt ", attempt_->charter().number, " has ",
                      Count(attempt_->world_size() - attempt_->gone().size(), "live rank"))},
        "stop the job first, or pass --force to end its attempt"));
  }
  if (const size_t clients = torch_.links().size(); clients > 0) {
    return call.Fail(MakeProblem(
        v1::Problem::CONFLICT, absl::StrCat("cannot reset job ", Quoted(name_), ": it is running"),
        {"it has " + Count(clients, "PyTorch client")},
        "stop the job first, or pass --force to hang up on them"));
  }
  const std::string by_whom = "reset by " + Describe(call.client()->process());
  const v1::Problem problem =
      MakeProblem(v1::Problem::PEER_FAILED, absl::StrCat("job ", Quoted(name_), " was ", by_whom));
  context_.Log(Event::Type::kJobReset, name_, problem.message());
  key_reads_.FailAll(problem);
  guest_rounds_.FailAll(problem);
  lobby_.FailAll(problem);
  if (attempt_ != nullptr) {
    v1::Ending ending;
    ending.set_outcome(v1::Ending::FAILED);
    ending.set_cause("the job was " + by_whom);
    ending.set_last(true);
    attempt_->End(ending);
    attempt_->ReleasePlaces();
  }
  context_.forget_lost(name_);
  context_.release_port(name_);
  if (seats_.empty()) attempt_.reset();
  v1::Reply reply;
  reply.set_number(static_cast<int64_t>(keys_.size()));
  ClearKeys();
  call.Answer(std::move(reply));
}

void Job::ClearKeys() {
  keys_.Clear();
  torch_.shared().Clear();
}

size_t Job::CountConnectedMembers() const {
  if (attempt_ == nullptr) return 0;
  return static_cast<size_t>(
      std::count_if(attempt_->members().begin(), attempt_->members().end(), [](const auto& entry) {
        return entry.second.presence == v1::ALIVE && entry.second.client->link();
      }));
}

void Job::AddCasualties(v1::Problem& problem) const {
  if (attempt_ == nullptr || seats_.empty()) return;
  if (attempt_->failed()) {
    problem.add_notes(DescribeEnding(name_, attempt_->State()).message());
  } else if (attempt_->running()) {
    RollCall roll;
    attempt_->Explain(attempt_->gone(), roll);
    roll.AppendTo(problem);
  }
}

v1::JobStatus Job::Status(bool list_members) const {
  v1::JobStatus status;
  status.set_name(name_);
  status.set_keys(keys_.size());
  status.set_bytes(keys_.bytes());
  const auto add_waits = [&status](std::vector<v1::Problem> waits) {
    for (v1::Problem& wait : waits) *status.add_waits() = std::move(wait);
  };
  status.set_joining(static_cast<uint32_t>(lobby_.size()));
  if (lobby_.size() > 0) add_waits({lobby_.DescribeProgress()});
  if (attempt_ != nullptr) {
    status.set_run_id(attempt_->charter().run_id);
    status.set_restart_count(attempt_->charter().restart_count);
    *status.mutable_attempt() = attempt_->State();
    add_waits(attempt_->DescribeWaits());
    if (list_members) {
      RollCall roll(kListedSinglyMax);
      attempt_->Explain(RankSet::Span(0, attempt_->world_size()), roll);
      for (v1::MemberState& state : roll.States()) *status.add_members() = std::move(state);
    }
  }
  if (status.attempt().has_notice()) add_waits({status.attempt().notice()});
  torch_.AddStatus(status, list_members);
  add_waits(guest_rounds_.DescribeWaits());
  add_waits(key_reads_.DescribeWaits());
  return status;
}

bool Job::active() const {
  return lobby_.size() > 0 || (attempt_ != nullptr && attempt_->blocks_next()) ||
         CountConnectedMembers() > 0 || !key_reads_.idle() || guest_rounds_.any_open();
}

bool Job::deserted() const {
  return key_reads_.idle() && guest_rounds_.idle() && lobby_.idle() && seats_.empty() &&
         !torch_.in_use();
}

bool Job::idle() const {
  const size_t own_keys = keys_.size() == 1 && keys_.Find(kVerdictKey) != nullptr ? 1 : 0;
  return keys_.size() == own_keys && !torch_.has_queues() && deserted();
}

}  // namespace muster::core
