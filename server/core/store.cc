#include "server/core/store.h"

#include <algorithm>
#include <map>
#include <set>

#include "absl/container/node_hash_map.h"
#include "absl/strings/str_cat.h"
#include "base/error.h"
#include "base/limits.h"
#include "base/time.h"
#include "proto/describe.h"
#include "proto/messages.h"
#include "proto/operations.h"
#include "proto/problem.h"
#include "proto/validate.h"
#include "server/core/common/sorted_keys.h"
#include "server/core/jobs/job_table.h"
#include "server/core/jobs/session_table.h"
#include "server/core/operations/handlers.h"
#include "server/core/persist/commit_history.h"
#include "server/core/persist/load_records.h"
#include "server/core/persist/reply_dependencies.h"
#include "server/core/sessions/conflict_resolver.h"
#include "server/core/sessions/permissions.h"
#include "server/core/torch/connections.h"

namespace muster::core {
namespace {

std::string JobOrDefault(const std::string& job, const Rights& rights) {
  if (!job.empty()) return job;
  return rights.job.empty() || rights.applicant ? kDefaultJob : rights.job;
}

const std::string& JobAskedAbout(const v1::Request& request, const Session& session) {
  return JobOf(request).empty() ? session.job() : JobOf(request);
}

// Returns `process` with the address from which it called added to its addresses.
v1::Process WithPeer(v1::Process process, const Ip& peer) {
  const std::string address = peer.ToString();
  if (process.host().empty()) process.set_host(address);
  const auto& known = process.addresses();
  if (!peer.is_loopback() && std::find(known.begin(), known.end(), address) == known.end()) {
    process.add_addresses(address);
  }
  return process;
}

void ClearCommand(v1::Request& request) {
  if (request.has_join()) request.mutable_join()->clear_command();
  if (v1::CollectiveRequest* collective = MutableCollectiveOf(request)) collective->clear_command();
}

}  // namespace

// Keeps track of which session uses which link, and routes each request to its handler.
class Store::Impl {
 public:
  Impl(Options options, absl::Time now)
      : context_(std::move(options), now),

        jobs_(context_),
        torch_(context_,
               {[this](const std::string& job) -> torch::TcpStore& {
                  return jobs_.Get(job).torch().shared();
                },
                [this](absl::string_view prefix) { return jobs_.FindAttemptTcpStore(prefix); },
                [this](const std::string& name) {
                  if (Job* job = jobs_.Find(name)) job->MarkUsed();
                }}),
        conflicts_(context_, {[this](const Call& call, v1::Request& request, const Session* alive) {
                                Dispatch(call, request, alive);
                              },
                              [this](const SessionPtr& holder) { sessions_.Drop(holder); }}),
        sessions_(context_, jobs_, conflicts_, [this](LinkId link) { HangUpLink(link); }) {
    context_.release_port = [this](const std::string& job) { ports_.Release(job); };
  }

  Effects Apply(Command command, absl::Time now) {
    dependencies_.StartCommand();
    DetectPause(now);
    FireTimers(now);
    context_.now = now;
    std::visit([this](auto& specific) { On(specific); }, command);
    FireTimers(now);
    if (!context_.effects.empty() || !std::holds_alternative<Tick>(command)) jobs_.SweepSoon();
    dependencies_.FinishCommand(context_.effects);
    return std::exchange(context_.effects, {});
  }

  absl::Time next_tick() const {
    // While it has sessions the store asks for regular ticks, so that a late one shows a pause.
    const absl::Time heartbeat =
        sessions_.size() > 0 ? context_.now + kStall : absl::InfiniteFuture();
    return std::min(context_.timers.next(), heartbeat);
  }

  absl::Status CheckInvariants() const {
    // A store that has shut down no longer waits for its clients, so their sessions have no timers.
    if (shut_down_) return absl::OkStatus();
    Invariants invariants;
    invariants.AddQuota(context_.quota);
    for (const auto& [id, link] : links_) {
      if (link.session == nullptr) {
        invariants.Require(link.unary || link.hello_deadline.pending(),
                           "a link that has not said hello has no timer");
        continue;
      }
      invariants.Require(link.session->link() == id, "a link's session uses another link");
      // The session table holds all the others.
      if (!link.session->resumable()) link.session->CheckInvariants(invariants);
    }
    sessions_.CheckInvariants(invariants, [this](LinkId link) { return links_.contains(link); });
    conflicts_.CheckInvariants(invariants);
    jobs_.CheckInvariants(invariants);
    torch_.CheckInvariants(invariants);
    return invariants.Finish();
  }

 private:
  friend class Store;

  struct Link {
    Ip peer;
    bool unary = false;
    Rights rights = {};
    std::string origin = {};
    // Null until the first request.
    SessionPtr session = nullptr;
    Timer hello_deadline = {};
    // Whether it has asked about another job than its session's.
    bool sees_other_jobs = false;
  };

  // See ReplyDependencies::JobOfLink.
  const std::string* JobOfLink(LinkId id) const {
    const auto link = links_.find(id);
    if (link == links_.end()) return torch_.JobOf(id);
    const SessionPtr& session = link->second.session;
    return session == nullptr || link->second.sees_other_jobs ? nullptr : &session->job();
  }

  // Counts no client as lost for a while, because the store has kept them waiting for `time`. The
  // longer that was, the more of them gave up on their connections and have to redial. Returns the
  // length of the grace period.
  absl::Duration ExcuseClients(absl::Duration time, absl::Time now) {
    const absl::Duration grace = std::min(context_.options.limits.silence, time + kResumeGrace);
    context_.grace_until = std::max(context_.grace_until, now + grace);
    return grace;
  }

  // Fails in a standby, unless `allowed` is set.
  absl::Status CheckActive(bool allowed) const {
    const std::optional<v1::Replication>& replication = context_.replication;
    if (allowed || !replication || replication->role() == v1::Replication::ACTIVE) {
      return absl::OkStatus();
    }
    return ToStatus(DescribeStandby(*replication));
  }

  // If this process has not run for a while, its clients' silence was not their fault. This gives
  // them a grace period in which none is counted as lost.
  void DetectPause(absl::Time now) {
    const absl::Duration late = now - next_tick();
    if (late <= kStall || sessions_.size() == 0) return;
    const absl::Duration grace = ExcuseClients(late, now);
    if (late < kResumeGrace) return;
    context_.Log(Event::Type::kStoreProblem, "",
                 absl::StrCat("the store did not run for ", DescribeDuration(late),
                              "; nobody counts as lost for the next ", DescribeDuration(grace)));
  }

  void FireTimers(absl::Time now) {
    while (context_.timers.next() <= now) {
      context_.now = std::max(context_.now, context_.timers.next());
      context_.timers.FireNext();
    }
  }

  void On(const Tick& /*tick*/) {}
  void On(const RepliesDelayed& delayed) { ExcuseClients(delayed.time, context_.now); }
  void On(const Continue& /*unused*/) const { context_.sliced_work->RunSlice(); }

  void On(const Opened& opened) {
    Link& link = links_[opened.link] = {opened.peer, opened.unary, opened.rights, opened.origin};
    if (opened.unary) return;
    link.hello_deadline = context_.After(context_.options.limits.first_bytes,
                                         [this, id = opened.link] { HangUpLink(id); });
  }

  void On(const LoggedIn& login) {
    const auto link = links_.find(login.link);
    if (link == links_.end()) return;
    link->second.rights = login.rights;
    link->second.origin = login.origin;
  }

  void On(const TorchOpened& opened) { torch_.Open(opened); }
  void On(const TorchInput& input) { torch_.Receive(input, write_refusal_); }

  void On(const RenewWorkers& renew) {
    torch_.HangUpAll();
    jobs_.Get(renew.job).ClearKeys();
  }

  void On(ExpectWorkers& expect) {
    jobs_.Get(expect.job).torch().shared().observer().ExpectWorkers(std::move(expect.workers));
  }

  void On(const ConfirmAuthority& confirm) { context_.authority_until = confirm.until; }

  // Returns the origins from which this caller's PyTorch clients may connect. These include its
  // IPv6 addresses, because PyTorch prefers IPv6 where a name has both kinds and muster's client
  // prefers IPv4.
  static std::set<std::string> OriginsOf(const Link& link) {
    if (link.origin.empty()) return {};
    std::set<std::string> origins = {link.origin};
    for (const std::string& address : link.session->process().addresses()) {
      const std::optional<Ip> ip = Ip::Parse(address);
      if (Ip::Parse(link.origin) && ip && !ip->is_v4()) origins.insert(ip->ToString());
    }
    return origins;
  }

  void On(const PortGranted& granted) {
    const auto link = links_.find(granted.link);
    if (link == links_.end()) return;
    if (granted.port.ok()) ports_.Assign(granted.job, *granted.port, OriginsOf(link->second));
    const Call call(link->second.session, granted.request_id, context_.now);
    if (!granted.port.ok()) return call.Fail(granted.port.status());
    v1::Reply reply;
    reply.set_number(*granted.port);
    call.Answer(std::move(reply));
  }

  void On(const Closed& closed) {
    torch_.Close(closed.link);
    const auto node = links_.extract(closed.link);
    if (!node || node.mapped().session == nullptr) return;
    const SessionPtr& session = node.mapped().session;
    session->Disconnect();
    if (session->resumable()) sessions_.OnDisconnect(session);
  }

  void On(const Shutdown& /*shutdown*/) {
    const v1::Problem problem = MakeProblem(v1::Problem::NO_STORE, "the store is shutting down", {},
                                            "its log says why; start it again, then rerun this");
    shut_down_ = true;
    torch_.HangUpAll();
    const auto links = std::exchange(links_, {});
    for (const LinkId id : SortedKeys(links)) {
      const Link& link = links.at(id);
      if (link.session != nullptr) {
        if (!context_.options.durable || link.unary) link.session->AbortAll(problem);
        link.session->Disconnect();
      }
      context_.effects.emplace_back(HangUp{id});
    }
  }

  void On(Received& received) {
    const auto found = links_.find(received.link);
    if (found == links_.end()) return;
    Link& link = found->second;
    v1::Request& request = received.request;
    ++requests_;
    if (link.session == nullptr) {
      if (!link.unary) return OnHello(received.link, link, request);
      link.session =
          std::make_shared<Session>(context_, ++context_.last_serial, "", WithPeer({}, link.peer),
                                    JobOrDefault(JobOf(request), link.rights), link.rights);
      link.session->Connect(received.link);
    }
    const SessionPtr session = link.session;
    for (const uint64_t id : request.acknowledged()) session->Acknowledge(id);
    if (request.has_pong()) return OnPong(session, request.pong().stopping());
    if (request.has_cancel()) {
      return session->Abort(request.cancel(), MakeProblem(v1::Problem::CANCELLED, "cancelled"));
    }
    if (!session->Begin(request.id(), !IsReadOnly(request))) return;

    const Call call(session, request.id(), context_.now - FromProto(request.waited()));
    if (const absl::Status valid = Validate(request); !valid.ok()) return call.Fail(valid);
    if (request.has_hello()) return call.Fail(UsageError("this session has already said hello"));
    if (request.has_goodbye()) return sessions_.OnGoodbye(call);
    const std::string& job = JobAskedAbout(request, *session);
    link.sees_other_jobs |= job != session->job() || request.status().all_jobs();
    dependencies_.NoteRequest(received.link, job, request);
    Dispatch(call, request, nullptr);
  }

  // Handles a session's first request.
  void OnHello(LinkId link_id, Link& link, const v1::Request& request) {
    const v1::HelloRequest& hello = request.hello();
    absl::Status valid = Validate(request);
    if (!request.has_hello()) valid = UsageError("a session must begin with `hello`");
    if (valid.ok()) valid = CheckActive(hello.accepts_standby());
    if (valid.ok() && !hello.store_id().empty() && hello.store_id() != context_.options.store_id) {
      valid = Error(absl::StatusCode::kDataLoss, "the store restarted, and its state is gone")
                  .Note("the one that answers now started at " + FormatClock(context_.started))
                  .Hint("start the job again; `muster serve --state DIR` would have kept it");
    }
    if (valid.ok()) valid = history_.CheckHas(hello.seen());
    const std::string job = JobOrDefault(hello.job(), link.rights);
    if (valid.ok()) valid = CheckPermitted(context_.options, link.rights, job, request);
    if (!valid.ok()) {
      context_.effects.emplace_back(Send{link_id, request.id(), ErrorReply(ToProblem(valid))});
      return HangUpLink(link_id);
    }
    link.hello_deadline = {};
    link.session =
        sessions_.OnHello(link_id, request, WithPeer(hello.process(), link.peer), job, link.rights);
    if (link.session == nullptr) HangUpLink(link_id);
  }

  absl::Status CheckAdmitted(const std::string& job, const v1::Request& request) const {
    MUSTER_RETURN_IF_ERROR(CheckActive(request.status().all_jobs()));
    if (AccessOf(request) == OperationAccess::kInspectsStore) return absl::OkStatus();
    if (!IsReadOnly(request) &&
        (refuses_all_writes_ || AccessOf(request) != OperationAccess::kFreesSpace))
      MUSTER_RETURN_IF_ERROR(write_refusal_);
    MUSTER_RETURN_IF_ERROR(context_.options.CheckServes(job, /*applicant=*/false));
    return jobs_.CheckRoomFor(job);
  }

  // Checks that the request is allowed, and calls its handler. `alive` is a session that has just
  // answered a ping, so that a conflict with it is final. It may be null.
  void Dispatch(const Call& call, v1::Request& request, const Session* alive) {
    const std::string& job = JobAskedAbout(request, *call.session());
    const Rights& rights = call.session()->rights();
    if (const absl::Status permitted = CheckPermitted(context_.options, rights, job, request);
        !permitted.ok()) {
      return call.Fail(permitted);
    }
    // A store that a node hosts has one job, whose nodes may run different commands.
    if (!context_.options.owner_job.empty()) ClearCommand(request);
    if (const absl::Status admitted = CheckAdmitted(job, request); !admitted.ok()) {
      return call.Fail(admitted);
    }
    if (request.has_join() && !context_.options.IsAuxiliary(job)) has_served_ = true;
    Operation operation = {call, request, job, context_, jobs_, torch_};
    CallHandler(operation);
    const std::optional<Conflict>& conflict = operation.conflict;
    if (!conflict) return;
    const SessionPtr& holder = conflict->holder;
    if (holder.get() != alive && holder != call.session() && holder->resumable()) {
      return conflicts_.Open(holder, call, std::move(request));
    }
    context_.Log(Event::Type::kRefusal, job, conflict->refusal);
    call.Fail(conflict->refusal);
    if (conflict->on_refused) conflict->on_refused(conflict->refusal);
  }

  void OnPong(const SessionPtr& session, bool stopping) {
    if (stopping) {
      session->MarkStopping();
      session->AbortVisibleWaits(MakeProblem(v1::Problem::CANCELLED, "this process is stopping"));
    }
    conflicts_.Resolve(*session, !stopping);
  }

  void HangUpLink(LinkId link) {
    links_.erase(link);
    context_.effects.emplace_back(HangUp{link});
  }

  Context context_;

  CommitHistory history_{context_};
  JobTable jobs_;
  torch::Connections torch_;
  ConflictResolver conflicts_;
  SessionTable sessions_;
  PortTable ports_{context_.changes, context_.options.token_id};
  absl::node_hash_map<LinkId, Link> links_;
  absl::Status write_refusal_;
  bool refuses_all_writes_ = false;
  ReplyDependencies dependencies_{context_.changes, [this](LinkId id) { return JobOfLink(id); }};
  uint64_t requests_ = 0;
  bool has_served_ = false;
  bool shut_down_ = false;
};

Store::Store(Options options, absl::Time now)
    : impl_(std::make_unique<Impl>(std::move(options), now)) {}

absl::StatusOr<Store> Store::Load(Options options, std::vector<Record> records, absl::Time now) {
  if (records.empty()) return Store(std::move(options), now);
  MUSTER_ASSIGN_OR_RETURN(const CommitHistory::Saved history, CommitHistory::Find(records));
  options.store_id = history.store_id;
  Store store(std::move(options), now);
  Impl& impl = *store.impl_;
  impl.history_.Load(history);
  MUSTER_RETURN_IF_ERROR(
      LoadRecords(std::move(records), impl.context_, impl.jobs_, impl.sessions_, impl.ports_));
  impl.context_.changes.Discard();
  impl.context_.grace_until = now + impl.context_.options.limits.silence;
  impl.has_served_ = impl.jobs_.IsAnyActive(/*including_auxiliary=*/false);
  return store;
}

Store::Store(Store&&) noexcept = default;
Store& Store::operator=(Store&&) noexcept = default;
Store::~Store() = default;

Effects Store::Apply(Command command, absl::Time now) {
  return impl_->Apply(std::move(command), now);
}

absl::Time Store::next_tick() const { return impl_->next_tick(); }

bool Store::has_sliced_work() const { return !impl_->context_.sliced_work->empty(); }

bool Store::has_changes() const { return !impl_->context_.changes.empty(); }

std::vector<Record> Store::TakeChanges() {
  impl_->history_.StartCommit();
  return impl_->context_.changes.Take();
}

void Store::MarkSaved() {
  impl_->history_.MarkSaved();
  impl_->context_.changes.MarkSaved();
}

const v1::Commit& Store::saved_commit() const { return impl_->history_.saved(); }

uint64_t Store::commit_for_last_effects() const {
  const uint64_t taken = impl_->history_.taken().number();
  const Dependency dependency = impl_->dependencies_.of_last_command();
  if (dependency == Dependency::kNone) return 0;
  return dependency == Dependency::kTakenCommit ? taken : taken + 1;
}

void Store::set_replication(v1::Replication replication) {
  impl_->context_.replication = std::move(replication);
}

const std::optional<v1::Replication>& Store::replication() const {
  return impl_->context_.replication;
}

void Store::RefuseWrites(absl::Status reason, bool even_if_freeing_space) {
  impl_->write_refusal_ = std::move(reason);
  impl_->refuses_all_writes_ = even_if_freeing_space;
}

Store::Stats Store::stats() const {
  const Impl& impl = *impl_;
  return {.members = impl.jobs_.CountConnectedMembers(),
          .torch_connections = impl.torch_.size(),
          .links = impl.links_.size(),
          .jobs = impl.jobs_.size(),
          .bytes = impl.context_.quota.bytes(),
          .requests = impl.requests_,
          .done = (impl.has_served_ || impl.torch_.has_served()) && impl.torch_.size() == 0 &&
                  !impl.jobs_.IsAnyActive(/*including_auxiliary=*/true),
          .restarts = impl.context_.restarts};
}

std::vector<JobSummary> Store::Summarise() const { return impl_->jobs_.Summarise(); }

std::optional<Store::JobView> Store::ViewJob(const std::string& job) const {
  Job* found = impl_->jobs_.Find(job);
  if (found == nullptr) return std::nullopt;
  const std::string* history = found->FindHistoryValue();
  return JobView{found->Summarise(), found->Status(/*list_members=*/false), found->RankCells(),
                 history != nullptr ? *history : "", found->launchers().History(0)};
}

std::string Store::RunIdOf(const std::string& job) const {
  const Job* found = impl_->jobs_.Find(job);
  return found == nullptr ? "" : found->Summarise().run_id;
}

bool Store::HasTorchClients(const std::string& job) const {
  Job* found = impl_->jobs_.Find(job);
  return found != nullptr && found->torch().shared().in_use();
}

const PortTable& Store::ports() const { return impl_->ports_; }

const Options& Store::options() const { return impl_->context_.options; }

absl::Status Store::CheckInvariants() const { return impl_->CheckInvariants(); }

}  // namespace muster::core
