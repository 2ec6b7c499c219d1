#include "server/core/sessions/session.h"

#include <set>
#include <vector>

#include "absl/strings/str_cat.h"
#include "proto/messages.h"
#include "proto/problem.h"

namespace muster::core {

Session::Session(Context& context, uint64_t serial, std::string id, v1::Process process,
                 std::string job, Rights rights)
    : context_(context),
      serial_(serial),
      id_(std::move(id)),
      process_(std::move(process)),
      job_(std::move(job)),
      rights_(std::move(rights)),
      only_applied_(rights_.applicant) {}

bool Session::TakeRights(const Rights& rights) {
  if (rights.applicant) return only_applied_;
  if (!rights.Covers(job_)) return false;
  rights_ = rights;
  only_applied_ = false;
  return true;
}

std::string Session::waiting() const {
  for (const auto& [id, pending] : pending_) {
    if (pending.wait.waiting != nullptr) return *pending.wait.waiting;
  }
  return "";
}

uint64_t Session::cached_reply_bytes() const {
  uint64_t bytes = 0;
  for (const auto& [id, cached] : cached_replies_) bytes += cached->reservation.bytes();
  return bytes;
}

void Session::Disconnect() {
  link_.reset();
  std::vector<uint64_t> ids;
  for (const auto& [id, pending] : pending_) {
    if (!pending.wait.outlives_link) ids.push_back(id);
  }
  for (const uint64_t id : ids) {
    Withdraw(id);
    pending_.erase(id);
  }
}

bool Session::Begin(uint64_t id, bool cache_reply) {
  if (const auto it = cached_replies_.find(id); it != cached_replies_.end()) {
    Notify(id, it->second->reply);
    return false;
  }
  if (const uint64_t limit = context_.options.limits.waits;
      pending_.size() + cached_replies_.size() >= limit && !pending_.contains(id)) {
    Notify(id, ErrorReply(ToProblem(TooManyWaits(limit))));
    return false;
  }
  return pending_.try_emplace(id, Pending{cache_reply && resumable(), {}}).second;
}

void Session::StartRecording() {
  record_ = PersistentRecord(context_.changes, {RecordKind::kSession, job_, absl::StrCat(serial_)},
                             [this] { return Save(); });
}

void Session::End() {
  AbortAll(MakeProblem(v1::Problem::CANCELLED, "the client was forgotten"));
  cached_replies_.clear();
  record_ = {};
}

bool Session::Accept(const v1::HelloRequest& hello) {
  if (hello.generation() < generation_) return false;
  generation_ = hello.generation();
  scope_ = {hello.attempt() == 0 ? "" : AttemptName(hello.run_id(), hello.attempt()),
            hello.all_attempts()};
  const std::set<uint64_t> keep(hello.unanswered().begin(), hello.unanswered().end());
  std::erase_if(cached_replies_,
                [&keep](const auto& entry) { return !keep.contains(entry.first); });
  record_.MarkChanged();
  return true;
}

void Session::Withdraw(uint64_t id) {
  const auto it = pending_.find(id);
  if (it == pending_.end()) return;
  const PendingWait wait = std::exchange(it->second.wait, {});
  if (wait.withdraw) wait.withdraw();
}

void Session::Abort(uint64_t id, const v1::Problem& problem) {
  Withdraw(id);
  Answer(id, ErrorReply(problem));
}

void Session::AbortAll(const v1::Problem& problem) {
  while (!pending_.empty()) Abort(pending_.begin()->first, problem);
}

void Session::AbortVisibleWaits(const v1::Problem& problem) {
  std::vector<uint64_t> ids;
  for (const auto& [id, pending] : pending_) {
    if (!pending.wait.outlives_link && pending.wait.waiting != nullptr) ids.push_back(id);
  }
  for (const uint64_t id : ids) Abort(id, problem);
}

void Session::Notify(uint64_t id, SharedReply reply) {
  if (resumable() && link_) context_.effects.emplace_back(Send{*link_, id, std::move(reply)});
}

void Session::Answer(uint64_t id, SharedReply reply) {
  const auto pending = pending_.extract(id);
  if (pending.empty()) return;
  if (pending.mapped().cache_reply) {
    std::shared_ptr<const CachedReply> cached = context_.last_cached_reply.lock();
    if (cached == nullptr || cached->reply != reply) {
      context_.last_cached_reply = cached = std::make_shared<const CachedReply>(context_, reply);
    }
    cached_replies_[id] = std::move(cached);
    record_.MarkChanged();
  }
  if (link_) context_.effects.emplace_back(Send{*link_, id, std::move(reply)});
}

void Call::Answer(v1::Reply reply) const {
  Answer(std::make_shared<const v1::Reply>(std::move(reply)));
}

void Call::Succeed() const {
  static const SharedReply& empty = *new SharedReply(std::make_shared<const v1::Reply>());
  Answer(empty);
}

void Call::Fail(v1::Problem problem) const { Answer(ErrorReply(std::move(problem))); }

void Call::Fail(const absl::Status& error) const { Fail(ToProblem(error)); }

void Call::StartWaiting(PendingWait wait) const {
  const auto it = session_->pending_.find(id_);
  if (it != session_->pending_.end()) it->second.wait = std::move(wait);
}

SharedReply ErrorReply(v1::Problem problem) {
  auto reply = std::make_shared<v1::Reply>();
  *reply->mutable_error() = std::move(problem);
  return reply;
}

void Session::CheckInvariants(Invariants& invariants) const {
  for (const auto& [id, pending] : pending_) {
    if (!pending.wait.awaits_command) invariants.AddUnansweredRequest({serial_, id});
    invariants.Require(link_ || pending.wait.outlives_link, "a wait has outlived its link");
    invariants.Require(!cached_replies_.contains(id), "a request is both answered and unanswered");
  }
  for (const auto& [id, cached] : cached_replies_) invariants.AddReservation(cached->reservation);
}

}  // namespace muster::core
