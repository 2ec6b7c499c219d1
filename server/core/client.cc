#include "server/core/client.h"

#include <set>
#include <vector>

#include "absl/strings/str_cat.h"
#include "proto/messages.h"
#include "proto/problem.h"

namespace muster::core {

Client::Client(Context& context, uint64_t serial, std::string id, v1::Process process,
               std::string job, Rights rights)
    : context_(context),
      serial_(serial),
      id_(std::move(id)),
      process_(std::move(process)),
      job_(std::move(job)),
      rights_(std::move(rights)),
      only_applied_(rights_.applicant) {}

bool Client::TakeRights(const Rights& rights) {
  if (rights.applicant) return only_applied_;
  if (!rights.Covers(job_)) return false;
  rights_ = rights;
  only_applied_ = false;
  return true;
}

std::string Client::waiting() const {
  for (const auto& [id, pending] : pending_) {
    if (pending.parking.waiting != nullptr) return *pending.parking.waiting;
  }
  return "";
}

uint64_t Client::remembered_bytes() const {
  uint64_t bytes = 0;
  for (const auto& [id, kept] : remembered_) bytes += kept->charge.bytes();
  return bytes;
}

void Client::Disconnect() {
  link_.reset();
  std::vector<uint64_t> ids;
  for (const auto& [id, pending] : pending_) {
    if (!pending.parking.outlives_link) ids.push_back(id);
  }
  for (const uint64_t id : ids) {
    Withdraw(id);
    pending_.erase(id);
  }
}

bool Client::Begin(uint64_t id, bool remember_reply) {
  if (const auto it = remembered_.find(id); it != remembered_.end()) {
    Notify(id, it->second->reply);
    return false;
  }
  if (const uint64_t limit = context_.options.limits.waits;
      pending_.size() + remembered_.size() >= limit && !pending_.contains(id)) {
    Notify(id, ErrorReply(ToProblem(TooManyWaits(limit))));
    return false;
  }
  return pending_.try_emplace(id, Pending{remember_reply && has_session(), {}}).second;
}

void Client::StartSession() {
  row_ = Row(context_.changes, {Kind::kSession, job_, absl::StrCat(serial_)},
             [this] { return Save(); });
}

void Client::EndSession() {
  AbortAll(MakeProblem(v1::Problem::CANCELLED, "the client was forgotten"));
  remembered_.clear();
  row_ = {};
}

bool Client::Accept(const v1::HelloRequest& hello) {
  if (hello.generation() < generation_) return false;
  generation_ = hello.generation();
  view_ = {hello.attempt() == 0 ? "" : AttemptName(hello.run_id(), hello.attempt()),
           hello.all_attempts()};
  const std::set<uint64_t> keep(hello.unanswered().begin(), hello.unanswered().end());
  std::erase_if(remembered_, [&keep](const auto& entry) { return !keep.contains(entry.first); });
  row_.Touch();
  return true;
}

void Client::Withdraw(uint64_t id) {
  const auto it = pending_.find(id);
  if (it == pending_.end()) return;
  const Parking parking = std::exchange(it->second.parking, {});
  if (parking.withdraw) parking.withdraw();
}

void Client::Abort(uint64_t id, const v1::Problem& problem) {
  Withdraw(id);
  Answer(id, ErrorReply(problem));
}

void Client::AbortAll(const v1::Problem& problem) {
  while (!pending_.empty()) Abort(pending_.begin()->first, problem);
}

void Client::AbortPlaces(const v1::Problem& problem) {
  std::vector<uint64_t> ids;
  for (const auto& [id, pending] : pending_) {
    if (!pending.parking.outlives_link && pending.parking.waiting != nullptr) ids.push_back(id);
  }
  for (const uint64_t id : ids) Abort(id, problem);
}

void Client::Notify(uint64_t id, SharedReply reply) {
  if (has_session() && link_) context_.effects.emplace_back(Send{*link_, id, std::move(reply)});
}

void Client::Answer(uint64_t id, SharedReply reply) {
  const auto pending = pending_.extract(id);
  if (pending.empty()) return;
  if (pending.mapped().remember_reply) {
    std::shared_ptr<const KeptReply> kept = context_.last_kept.lock();
    if (kept == nullptr || kept->reply != reply) {
      context_.last_kept = kept = std::make_shared<const KeptReply>(context_, reply);
    }
    remembered_[id] = std::move(kept);
    row_.Touch();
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

void Call::Park(Parking parking) const {
  const auto it = client_->pending_.find(id_);
  if (it != client_->pending_.end()) it->second.parking = std::move(parking);
}

SharedReply ErrorReply(v1::Problem problem) {
  auto reply = std::make_shared<v1::Reply>();
  *reply->mutable_error() = std::move(problem);
  return reply;
}

}  // namespace muster::core
