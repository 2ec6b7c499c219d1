#include "muster/client.h"

#include "base/environment_variables.h"
#include "base/error.h"
#include "client/build_requests.h"
#include "client/proto_conversion.h"
#include "client/session.h"
#include "proto/messages.h"

namespace muster {
namespace {

std::vector<std::string> TakeValues(v1::Reply& reply) {
  return {std::make_move_iterator(reply.mutable_values()->begin()),
          std::make_move_iterator(reply.mutable_values()->end())};
}

absl::StatusOr<std::vector<std::string>> ValuesOf(absl::StatusOr<v1::Reply> reply) {
  if (!reply.ok()) return reply.status();
  return TakeValues(*reply);
}

absl::StatusOr<std::string> ValueOf(absl::StatusOr<v1::Reply> reply) {
  if (!reply.ok()) return reply.status();
  if (reply->values_size() != 1) return Failure("the store's reply holds no single value");
  return std::move(*reply->mutable_values(0));
}

absl::StatusOr<int64_t> NumberOf(const absl::StatusOr<v1::Reply>& reply) {
  if (!reply.ok()) return reply.status();
  return reply->number();
}

absl::StatusOr<AttemptState> AttemptOf(const absl::StatusOr<v1::Reply>& reply) {
  if (!reply.ok()) return reply.status();
  return FromProto(reply->attempt());
}

void AddEntry(v1::Request& request, std::string_view key, std::string_view value) {
  v1::Entry& entry = *request.mutable_set()->add_entries();
  entry.set_key(std::string(key));
  entry.set_value(std::string(value));
}

}  // namespace

absl::StatusOr<Client> Client::Create(ClientOptions options) {
  MUSTER_ASSIGN_OR_RETURN(auto session, Session::Create(std::move(options)));
  return Client(std::move(session));
}

Client::Client(std::unique_ptr<Session> session) : session_(std::move(session)) {}

Client::Client(Client&& other) noexcept = default;

Client& Client::operator=(Client&& other) noexcept {
  Client replaced(std::move(other));
  std::swap(session_, replaced.session_);
  return *this;
}

Client::~Client() {
  // In a forked child the session is leaked instead of destroyed. Its thread does not exist there,
  // and its mutex may stay locked forever.
  if (session_ != nullptr && session_->inherited()) std::ignore = session_.release();
}

void Client::Close() { session_->Close(); }
absl::Status Client::AwaitStore(absl::Duration timeout) { return session_->AwaitStore(timeout); }
void Client::MarkStopping() { session_->MarkStopping(); }
const std::string& Client::job() const { return session_->job(); }
std::string Client::address() const { return session_->address(); }

std::string Client::active_address() const { return session_->endpoint().ToString(); }
absl::StatusOr<std::string> Client::TokenFor(const std::string& job) const {
  return session_->TokenFor(job);
}
std::vector<std::string> Client::addresses() const { return session_->addresses(); }
std::optional<Membership> Client::membership() const { return session_->membership(); }

absl::Status Client::Set(std::string_view key, std::string_view value) {
  v1::Request request;
  AddEntry(request, key, value);
  return session_->Call(std::move(request)).status();
}

absl::Status Client::MultiSet(const std::vector<std::pair<std::string, std::string>>& entries) {
  v1::Request request;
  request.mutable_set();
  for (const auto& [key, value] : entries) AddEntry(request, key, value);
  return session_->Call(std::move(request)).status();
}

absl::StatusOr<bool> Client::SetIfAbsent(std::string_view key, std::string_view value) {
  v1::Request request;
  AddEntry(request, key, value);
  request.mutable_set()->set_if_absent(true);
  MUSTER_ASSIGN_OR_RETURN(const v1::Reply reply, session_->Call(std::move(request)));
  return reply.written();
}

absl::StatusOr<CompareSetResult> Client::CompareSet(std::string_view key,
                                                    std::optional<std::string_view> expected,
                                                    std::string_view desired) {
  v1::Request request;
  request.mutable_compare_set()->set_key(std::string(key));
  if (expected) request.mutable_compare_set()->set_expected(std::string(*expected));
  request.mutable_compare_set()->set_desired(std::string(desired));
  MUSTER_ASSIGN_OR_RETURN(v1::Reply reply, session_->Call(std::move(request)));
  CompareSetResult result = {reply.written(), std::nullopt};
  if (reply.values_size() > 0) result.value = std::move(*reply.mutable_values(0));
  return result;
}

absl::StatusOr<int64_t> Client::Add(std::string_view key, int64_t delta) {
  v1::Request request;
  request.mutable_add()->set_key(std::string(key));
  request.mutable_add()->set_delta(delta);
  return NumberOf(session_->Call(std::move(request)));
}

absl::StatusOr<int64_t> Client::Append(std::string_view key, std::string_view value) {
  v1::Request request;
  request.mutable_append()->set_key(std::string(key));
  request.mutable_append()->set_value(std::string(value));
  return NumberOf(session_->Call(std::move(request)));
}

absl::StatusOr<int64_t> Client::Delete(const std::vector<std::string>& keys) {
  v1::Request request;
  request.mutable_delete_()->mutable_keys()->Assign(keys.begin(), keys.end());
  return NumberOf(session_->Call(std::move(request)));
}

absl::StatusOr<std::string> Client::Get(std::string_view key, Timeout timeout) {
  v1::Request request;
  request.mutable_get()->add_keys(std::string(key));
  return ValueOf(session_->Call(std::move(request), timeout));
}

absl::StatusOr<std::vector<std::string>> Client::MultiGet(const std::vector<std::string>& keys,
                                                          Timeout timeout) {
  v1::Request request;
  request.mutable_get()->mutable_keys()->Assign(keys.begin(), keys.end());
  return ValuesOf(session_->Call(std::move(request), timeout));
}

absl::Status Client::Wait(const std::vector<std::string>& keys, Timeout timeout) {
  v1::Request request;
  request.mutable_wait()->mutable_keys()->Assign(keys.begin(), keys.end());
  return session_->Call(std::move(request), timeout).status();
}

absl::StatusOr<std::vector<std::string>> Client::List(std::string_view prefix) {
  v1::Request request;
  request.mutable_list()->set_prefix(std::string(prefix));
  return ValuesOf(session_->Call(std::move(request)));
}

absl::StatusOr<Membership> Client::Join(const JoinOptions& options) {
  MUSTER_ASSIGN_OR_RETURN(v1::Request request,
                          MakeJoinRequest(options, job(), Variables::OfThisProcess()));
  MUSTER_ASSIGN_OR_RETURN(const v1::Reply reply,
                          session_->Call(std::move(request), options.timeout));
  Membership membership = FromProto(reply.membership());
  session_->set_membership(membership);
  return membership;
}

absl::Status Client::Leave(Timeout timeout) {
  v1::Request request;
  request.mutable_leave();
  MUSTER_RETURN_IF_ERROR(session_->Call(std::move(request), timeout).status());
  session_->set_membership(std::nullopt);
  return absl::OkStatus();
}

absl::Status Client::ReportExit(int rank, Timeout timeout) {
  v1::Request request;
  request.mutable_report_exit()->set_rank(static_cast<uint32_t>(rank));
  return session_->Call(std::move(request), timeout).status();
}

absl::Status Client::SetNotice(const absl::Status& notice, Timeout timeout) {
  v1::Request request;
  *request.mutable_notice() = notice.ok() ? v1::Problem() : ToProblem(notice);
  return session_->Call(std::move(request), timeout).status();
}

absl::StatusOr<AttemptState> Client::EndAttempt(const Ending& ending, Timeout timeout) {
  v1::Request request;
  request.mutable_end()->set_attempt(membership().value_or(Membership()).attempt);
  *request.mutable_end()->mutable_ending() = ToProto(ending);
  return AttemptOf(session_->Call(std::move(request), timeout));
}

absl::StatusOr<AttemptState> Client::WatchAttempt(uint64_t seen_version, Timeout timeout) {
  v1::Request request;
  request.mutable_watch()->set_seen_version(seen_version);
  return AttemptOf(session_->Call(std::move(request), timeout));
}

absl::Status Client::Barrier(std::string_view name, const CollectiveOptions& options) {
  v1::Request request;
  MUSTER_RETURN_IF_ERROR(FillCollective(name, options, *request.mutable_barrier()));
  return session_->Call(std::move(request), options.timeout).status();
}

absl::StatusOr<std::string> Client::Broadcast(std::string_view name, std::string_view value,
                                              const CollectiveOptions& options) {
  v1::Request request;
  MUSTER_RETURN_IF_ERROR(FillCollective(name, options, *request.mutable_broadcast()));
  request.mutable_broadcast()->add_values(std::string(value));
  return ValueOf(session_->Call(std::move(request), options.timeout));
}

absl::StatusOr<std::vector<std::string>> Client::AllGather(std::string_view name,
                                                           std::string_view value,
                                                           const CollectiveOptions& options) {
  return MultiAllGather(name, {std::string(value)}, options);
}

absl::StatusOr<std::vector<std::string>> Client::MultiAllGather(
    std::string_view name, const std::vector<std::string>& values,
    const CollectiveOptions& options) {
  v1::Request request;
  MUSTER_RETURN_IF_ERROR(FillCollective(name, options, *request.mutable_all_gather()));
  request.mutable_all_gather()->mutable_values()->Assign(values.begin(), values.end());
  return ValuesOf(session_->Call(std::move(request), options.timeout));
}

absl::StatusOr<std::string> Client::StatusJson() {
  v1::Request request;
  request.mutable_status();
  MUSTER_ASSIGN_OR_RETURN(const v1::Reply reply, session_->Call(std::move(request)));
  return ToJson(reply.status());
}

absl::StatusOr<int64_t> Client::Reset(bool force) {
  v1::Request request;
  request.mutable_reset()->set_force(force);
  return NumberOf(session_->Call(std::move(request)));
}

absl::StatusOr<int> Client::TorchPort() {
  v1::Request request;
  request.mutable_torch_port();
  MUSTER_ASSIGN_OR_RETURN(const int64_t port, NumberOf(session_->Call(std::move(request))));
  return static_cast<int>(port);
}

Diagnosis Diagnose(const absl::Status& error) { return FromProto(ToProblem(error)); }

}  // namespace muster
