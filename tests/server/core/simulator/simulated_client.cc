#include "tests/server/core/simulator/simulated_client.h"

#include "absl/strings/str_cat.h"
#include "proto/operations.h"

namespace muster::sim {

namespace {

v1::HelloRequest IdentityOf(uint32_t pid) {
  v1::HelloRequest hello;
  hello.set_client_id(absl::StrCat("the client with pid ", pid));
  hello.set_job(kJob);
  // The oracle follows each key through all attempts.
  hello.set_all_attempts(true);
  return hello;
}

}  // namespace

SimulatedClient::SimulatedClient(Oracle& oracle, std::mt19937_64& random, uint32_t pid,
                                 v1::JoinRequest join)
    : oracle_(oracle),
      random_(random),
      pid_(pid),
      join_(std::move(join)),
      session_(IdentityOf(pid), [this](const v1::Request& request) {
        connection_->to_store.push_back(request);
        if (request.id() != 0) last_sent_ = request;
      }) {}

void SimulatedClient::Dial(std::shared_ptr<Connection> connection) {
  connection_ = std::move(connection);
  v1::Process process;
  process.set_host(absl::StrCat("node", pid_));
  process.set_pid(pid_);
  connection_->to_store.push_back(session_.MakeHello(process));
}

void SimulatedClient::HangUp() {
  if (connection_ != nullptr) connection_->client_gone = true;
  connection_.reset();
  session_.Disconnect();
}

void SimulatedClient::OnReceive(const v1::Reply& reply) {
  session_.NoteCommit(reply);
  if (!session_.connected()) {
    Require(reply.has_hello(), "a hello was refused: " + reply.error().message());
    forgotten_ = !session_.Resume(reply.hello(), absl::UnixEpoch()).ok();
    if (forgotten_) HangUp();
  } else if (reply.ping()) {
    session_.AnswerPing(/*stopping=*/false);
  } else if (session_.Receive(reply) && !reply.has_progress()) {
    pending_.extract(reply.id()).mapped()(reply);
  }
}

void SimulatedClient::Call(uint64_t& thread, v1::Request request, OnReply on_reply) {
  // The client has no clock, so a request that is resent gets its whole timeout again.
  const absl::Time deadline = absl::UnixEpoch() + TimeoutOf(request);
  thread = session_.Start(std::move(request), deadline, absl::UnixEpoch());
  pending_[thread] = [&thread, on_reply = std::move(on_reply)](const v1::Reply& reply) {
    thread = 0;
    on_reply(reply);
  };
}

void SimulatedClient::RepeatRequest() {
  if (session_.connected() && pending_.contains(last_sent_.id()))
    connection_->to_store.push_back(last_sent_);
}

void SimulatedClient::CancelCollective() {
  if (session_.connected() && member_thread_ != 0 && membership_ && !attempt_has_failed_) {
    connection_->to_store.emplace_back().set_cancel(member_thread_);
  }
}

void SimulatedClient::Act(bool finishing) {
  if (finished_) return;
  if (key_thread_ == 0 && !finishing && random_() % 2 == 0) return UseKeys();
  if (member_thread_ != 0) return;
  if (passed_last_barrier_) {
    if (key_thread_ != 0 || !session_.connected()) return;
    v1::Request goodbye;
    goodbye.mutable_goodbye();
    Call(member_thread_, goodbye, [this](const v1::Reply& /*reply*/) { finished_ = true; });
  } else if (!membership_) {
    Join();
  } else if (attempt_has_failed_) {
    EndAttempt(*membership_);
  } else {
    CallCollective(*membership_, finishing);
  }
}

void SimulatedClient::UseKeys() {
  v1::Request request;
  const uint64_t choice = random_() % 3;
  if (choice == 0) {
    const std::string word = oracle_.BeginAppend();
    request.mutable_append()->set_key("list");
    request.mutable_append()->set_value(word);
    Call(key_thread_, request, std::bind_front(&Oracle::EndAppend, &oracle_, word));
  } else if (choice == 1) {
    oracle_.BeginAdd();
    request.mutable_add()->set_key("count");
    request.mutable_add()->set_delta(1);
    Call(key_thread_, request, std::bind_front(&Oracle::EndAdd, &oracle_));
  } else {
    request.mutable_get()->add_keys("list");
    request.mutable_get()->add_keys("count");
    SetTimeout(request, absl::Milliseconds(100));
    Call(key_thread_, request, std::bind_front(&Oracle::EndRead, &oracle_, oracle_.BeginRead()));
  }
}

void SimulatedClient::Join() {
  v1::Request request;
  *request.mutable_join() = join_;
  Call(member_thread_, request, [this](const v1::Reply& reply) {
    if (reply.has_error()) return;
    oracle_.Joined(pid_, reply.membership());
    membership_ = reply.membership();
    collectives_ = 0;
    calls_by_name_.clear();
    attempt_has_failed_ = false;
  });
}

void SimulatedClient::CallCollective(const v1::Membership& me, bool last) {
  // Every rank makes the same calls in the same order.
  const std::string name =
      last ? "last" : std::vector{"barrier", "gather", "gather", "spread"}[collectives_ % 4];
  const Oracle::Round round = {me.run_id(), me.attempt(), name, calls_by_name_[name]};
  v1::Request request;
  v1::CollectiveRequest& collective = name == "gather"   ? *request.mutable_all_gather()
                                      : name == "spread" ? *request.mutable_broadcast()
                                                         : *request.mutable_barrier();
  collective.set_name(name);
  SetTimeout(request, last || random_() % 4 != 0 ? absl::Seconds(20) : absl::Milliseconds(100));
  std::string value;
  if (name == "gather" || (name == "spread" && me.rank() == 0)) {
    // Long results are stored in another way than short ones.
    value = absl::StrCat(me.rank(), "@", collectives_, std::string(collectives_ % 2 * 600, '.'));
    collective.add_values(value);
  }
  oracle_.Enter(round, me.rank(), value);
  Call(member_thread_, request, [this, round, last](const v1::Reply& reply) {
    const v1::Problem::Code code = reply.error().code();
    if (code == v1::Problem::LIMIT) return;  // Refused, so it was not the nth call.
    if (code != v1::Problem::CANCELLED) oracle_.Leave(round, reply);
    ++collectives_;
    ++calls_by_name_[round.name];
    passed_last_barrier_ = last && !reply.has_error();
    attempt_has_failed_ = code == v1::Problem::PEER_FAILED || (last && reply.has_error());
  });
}

void SimulatedClient::EndAttempt(const v1::Membership& me) {
  v1::Request request;
  request.mutable_end()->set_attempt(me.attempt());
  request.mutable_end()->mutable_ending()->set_outcome(v1::Ending::FAILED);
  Call(member_thread_, request, [this](const v1::Reply& reply) {
    if (reply.error().code() == v1::Problem::LIMIT) return;
    Require(reply.attempt().has_ending(),
            "an attempt could not be ended: " + reply.error().message());
    membership_.reset();
  });
}

}  // namespace muster::sim
