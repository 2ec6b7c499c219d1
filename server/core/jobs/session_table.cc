#include "server/core/jobs/session_table.h"

#include "base/limits.h"
#include "base/version.h"
#include "proto/messages.h"
#include "proto/problem.h"

namespace muster::core {
namespace {

SharedReply HelloReply(const Context& context, bool resumed) {
  auto reply = std::make_shared<v1::Reply>();
  v1::HelloReply& hello = *reply->mutable_hello();
  hello.set_store_id(context.options.store_id);
  hello.set_version(Version());
  hello.set_resumed(resumed);
  *hello.mutable_silence_limit() = ToProto(context.options.limits.silence);
  if (context.replication) *hello.mutable_lease() = context.replication->lease();
  return reply;
}

}  // namespace

SessionTable::SessionTable(Context& context, JobTable& jobs, ConflictResolver& conflict_resolver,
                           std::function<void(LinkId)> hang_up)
    : context_(context), jobs_(jobs), conflicts_(conflict_resolver), hang_up_(std::move(hang_up)) {
  context.forget_lost = [this](const std::string& job) {
    for (auto next = lost_.begin(); next != lost_.end();) {
      const Table::iterator entry = (next++)->second;
      if (entry->second.session->job() == job) Forget(entry);
    }
  };
}

SessionPtr SessionTable::OnHello(LinkId link, const v1::Request& request, v1::Process process,
                                 std::string job, const Rights& rights) {
  // This client wants to resume a session that was forgotten. It gets no new one, because if it
  // missed this reply, its next hello would seem to have resumed the old session.
  if (!request.hello().store_id().empty() && !sessions_.contains(request.hello().client_id())) {
    context_.effects.emplace_back(Send{link, request.id(), HelloReply(context_, false)});
    return nullptr;
  }
  const auto [entry, is_new] = sessions_.try_emplace(request.hello().client_id());
  if (is_new) {
    entry->second.session = std::make_shared<Session>(
        context_, ++context_.last_serial, entry->first, std::move(process), std::move(job), rights);
    entry->second.session->StartRecording();
  }
  SessionPtr session = entry->second.session;
  if (!is_new && !session->TakeRights(rights)) {
    context_.effects.emplace_back(
        Send{link, request.id(),
             ErrorReply(MakeProblem(v1::Problem::DENIED, "that session is another client's", {},
                                    "choose a random client_id"))});
    return nullptr;
  }
  if (!session->Accept(request.hello())) return nullptr;
  HangUp(*session);
  if (std::exchange(entry->second.is_awaited, false) && context_.now < context_.grace_until) {
    context_.grace_until = std::max(context_.grace_until, context_.now + kReturnGrace);
  }
  entry->second.timer = {};
  lost_.erase(session->serial());
  session->Connect(link);

  session->Notify(request.id(), HelloReply(context_, !is_new));
  if (Job* own = jobs_.Find(session->job())) own->MarkReconnected(*session);
  conflicts_.Resolve(*session, /*alive=*/true);
  return session;
}

void SessionTable::AddLoaded(const SessionPtr& session) {
  session->StartRecording();
  WaitForReconnect(sessions_.try_emplace(session->id(), Entry{session, {}, true}).first);
}

void SessionTable::OnDisconnect(const SessionPtr& session) {
  Job* job = jobs_.Find(session->job());
  if (job != nullptr) job->launchers().Disconnect(*session);
  if (job != nullptr && context_.now >= context_.grace_until) job->MarkDisconnected(*session);
  WaitForReconnect(sessions_.find(session->id()));
  conflicts_.Resolve(*session, /*alive=*/false);
}

void SessionTable::OnGoodbye(const Call& call) {
  const SessionPtr& session = call.session();
  call.Succeed();
  session->AbortAll(MakeProblem(v1::Problem::CANCELLED, "the client was closed"));
  if (Job* job = jobs_.Find(session->job())) job->Remove(*session, v1::EXITED);
  HangUp(*session);
  Forget(sessions_.find(session->id()));
  conflicts_.Resolve(*session, /*alive=*/false);
}

void SessionTable::Drop(const SessionPtr& session) {
  HangUp(*session);
  if (const auto entry = sessions_.find(session->id());
      entry != sessions_.end() && entry->second.session == session) {
    return MarkLost(entry);
  }
  conflicts_.Resolve(*session, /*alive=*/false);
}

void SessionTable::HangUp(Session& session) {
  if (const std::optional<LinkId> link = session.link()) hang_up_(*link);
  session.Disconnect();
}

void SessionTable::WaitForReconnect(Table::iterator entry) {
  context_.AfterGrace(entry->second.timer, kResumeGrace, [this, entry] { MarkLost(entry); });
}

void SessionTable::MarkLost(Table::iterator entry) {
  const SessionPtr session = entry->second.session;
  if (Job* job = jobs_.Find(session->job())) job->Remove(*session, v1::LOST);
  if (lost_.size() == kLostClientsMax && !lost_.contains(session->serial())) {
    Forget(lost_.begin()->second);
  }
  lost_[session->serial()] = entry;
  // A session with large cached replies is forgotten sooner. Otherwise a job that keeps crashing
  // after a large collective would fill the store.
  const absl::Duration memory =
      session->cached_reply_bytes() > kSmallBytes ? context_.options.limits.silence : kClientMemory;
  context_.AfterGrace(entry->second.timer, memory, [this, entry] { Forget(entry); });
  conflicts_.Resolve(*session, /*alive=*/false);
}

void SessionTable::Forget(Table::iterator entry) {
  Session& session = *entry->second.session;
  session.End();
  if (Job* job = jobs_.Find(session.job())) job->Forget(session);
  jobs_.SweepSoon();
  lost_.erase(session.serial());
  sessions_.erase(entry);
}

void SessionTable::CheckInvariants(Invariants& invariants,
                                   const std::function<bool(LinkId)>& is_open) const {
  size_t lost = 0;
  for (const auto& [id, entry] : sessions_) {
    const Session& session = *entry.session;
    session.CheckInvariants(invariants);
    invariants.Require(session.link().has_value() != entry.timer.pending(),
                       "a session must have either a link or a timer that gives up on it");
    invariants.Require(!session.link() || is_open(*session.link()), "a session's link is closed");
    if (lost_.contains(session.serial()) && !session.link()) ++lost;
  }
  invariants.Require(lost == lost_.size(),
                     "a session is listed as lost but is connected or forgotten");
}

}  // namespace muster::core
