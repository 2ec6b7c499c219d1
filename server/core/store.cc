#include "server/core/store.h"

#include <algorithm>
#include <map>

#include "absl/strings/str_cat.h"
#include "base/error.h"
#include "base/limits.h"
#include "base/time.h"
#include "base/version.h"
#include "proto/describe.h"
#include "proto/messages.h"
#include "proto/problem.h"
#include "proto/validate.h"
#include "server/core/contests.h"
#include "server/core/job_table.h"
#include "server/core/torch/connections.h"

namespace muster::core {
namespace {

std::string JobOrDefault(const std::string& job) { return job.empty() ? "default" : job; }

// `process`, with the address that the store sees among its own.
v1::Process WithPeer(v1::Process process, const Ip& peer) {
  const std::string address = peer.ToString();
  if (process.host().empty()) process.set_host(address);
  const auto& known = process.addresses();
  if (!peer.is_loopback() && std::find(known.begin(), known.end(), address) == known.end()) {
    process.add_addresses(address);
  }
  return process;
}

}  // namespace

// Ties links to clients, follows each client's life, and routes its requests to their job.
class Store::Machine {
 public:
  Machine(Options options, absl::Time now)
      : context_(std::move(options), now),
        started_(now),
        jobs_(context_),
        torch_(context_, jobs_),
        contests_(context_, {[this](const Call& call, v1::Request& request, const Client* alive) {
                               Dispatch(call, request, alive);
                             },
                             [this](const ClientPtr& holder) { Drop(holder); }}) {}

  Effects Apply(Command command, absl::Time now) {
    FireTimers(now);
    context_.now = now;
    std::visit([this](auto& specific) { On(specific); }, command);
    FireTimers(now);
    if (!context_.effects.empty() || !std::holds_alternative<Tick>(command)) jobs_.SweepSoon();
    return std::exchange(context_.effects, {});
  }

  absl::Time next_tick() const { return context_.timers.next(); }
  Census census() const { return {jobs_.CountConnectedMembers(), torch_.size()}; }
  bool HasTorchClients(const std::string& name) {
    Job* job = jobs_.Find(name);
    return job != nullptr && job->torch().shared().in_use();
  }

 private:
  struct Session {
    ClientPtr client;
    // While it has no link: when it will be lost, and then forgotten.
    Timer timer;
  };
  using Sessions = std::map<std::string, Session>;
  struct Link {
    Ip peer;
    bool unary = false;
    // Null until the first request.
    ClientPtr client = nullptr;
  };

  void FireTimers(absl::Time now) {
    while (context_.timers.next() <= now) {
      context_.now = std::max(context_.now, context_.timers.next());
      context_.timers.FireNext();
    }
  }

  void On(const Tick& /*tick*/) {}

  void On(const Opened& opened) { links_[opened.link] = {opened.peer, opened.unary}; }

  void On(const TorchOpened& opened) { torch_.Open(opened); }
  void On(const TorchInput& input) { torch_.Receive(input); }

  void On(const RenewWorkers& renew) {
    torch_.HangUpAll();
    jobs_.Get(renew.job).ClearKeys();
  }

  void On(ExpectWorkers& expect) {
    jobs_.Get(expect.job).torch().shared().witness().ExpectWorkers(std::move(expect.workers));
  }

  void On(const PortGranted& granted) {
    const auto link = links_.find(granted.link);
    if (link == links_.end()) return;
    const Call call(link->second.client, granted.request_id, context_.now);
    if (!granted.port.ok()) return call.Fail(granted.port.status());
    v1::Reply reply;
    reply.set_number(*granted.port);
    call.Answer(std::move(reply));
  }

  void On(const Closed& closed) {
    torch_.Close(closed.link);
    const auto node = links_.extract(closed.link);
    if (!node || node.mapped().client == nullptr) return;
    const ClientPtr& client = node.mapped().client;
    client->Disconnect();
    if (client->has_session()) {
      if (Job* job = jobs_.Find(client->job())) job->Suspect(*client);
      const auto session = sessions_.find(client->id());
      session->second.timer = context_.After(kResumeGrace, [this, session] { Lose(session); });
    }
    contests_.Settle(*client, /*alive=*/false);
  }

  void On(const Shutdown& /*shutdown*/) {
    const v1::Problem problem = MakeProblem(v1::Problem::NO_STORE, "the store is shutting down", {},
                                            "its log says why; start it again, then rerun this");
    torch_.HangUpAll();
    for (const auto& [id, link] : std::exchange(links_, {})) {
      if (link.client != nullptr) {
        link.client->AbortAll(problem);
        link.client->Disconnect();
      }
      context_.effects.emplace_back(HangUp{id});
    }
  }

  void On(Received& received) {
    const auto found = links_.find(received.link);
    if (found == links_.end()) return;
    Link& link = found->second;
    v1::Request& request = received.request;
    if (link.client == nullptr) {
      if (!link.unary) return Greet(received.link, link, request);
      link.client = std::make_shared<Client>(context_, ++client_serial_, "",
                                             WithPeer({}, link.peer), JobOrDefault(JobOf(request)));
      link.client->Connect(received.link);
    }
    const ClientPtr client = link.client;
    for (const uint64_t id : request.acknowledged()) client->Acknowledge(id);
    if (request.has_pong()) return OnPong(client, request.pong().stopping());
    if (request.has_cancel()) {
      return client->Abort(request.cancel(), MakeProblem(v1::Problem::CANCELLED, "cancelled"));
    }
    if (!client->Begin(request.id(), !IsReadOnly(request))) return;

    const Call call(client, request.id(), context_.now - FromProto(request.waited()));
    if (const absl::Status valid = Validate(request); !valid.ok()) return call.Fail(valid);
    if (request.has_hello()) return call.Fail(UsageError("this session has already said hello"));
    if (request.has_goodbye()) return OnGoodbye(call, sessions_.find(client->id()));
    Dispatch(call, request, nullptr);
  }

  // Handles a session's first request.
  void Greet(LinkId link_id, Link& link, const v1::Request& request) {
    const v1::HelloRequest& hello = request.hello();
    absl::Status valid = Validate(request);
    if (!request.has_hello()) valid = UsageError("a session must begin with `hello`");
    if (valid.ok() && !hello.store_id().empty() && hello.store_id() != context_.options.store_id) {
      valid = Error(absl::StatusCode::kDataLoss, "the store restarted, and its state is gone")
                  .Note("the one that answers now started at " + FormatClock(started_))
                  .Hint("start the job again");
    }
    if (!valid.ok()) {
      context_.effects.emplace_back(Send{link_id, request.id(), ErrorReply(ToProblem(valid))});
      return HangUpLink(link_id);
    }

    const auto [entry, is_new] = sessions_.try_emplace(hello.client_id());
    ClientPtr& client = entry->second.client;
    if (is_new) {
      client =
          std::make_shared<Client>(context_, ++client_serial_, hello.client_id(),
                                   WithPeer(hello.process(), link.peer), JobOrDefault(hello.job()));
    }
    Cut(*client);
    entry->second.timer = {};
    client->Connect(link_id);
    client->AcknowledgeAllBut(hello.unanswered());
    link.client = client;

    auto reply = std::make_shared<v1::Reply>();
    reply->mutable_hello()->set_store_id(context_.options.store_id);
    reply->mutable_hello()->set_version(Version());
    reply->mutable_hello()->set_resumed(!is_new);
    client->Notify(request.id(), std::move(reply));
    if (Job* job = jobs_.Find(client->job())) job->Reinstate(*client);
    contests_.Settle(*client, /*alive=*/true);
  }

  void Dispatch(const Call& call, v1::Request& request, const Client* alive) {
    const std::string& job = JobOf(request).empty() ? call.client()->job() : JobOf(request);
    if (request.has_status()) {
      return call.Answer(Status(request.status().all_jobs() ? nullptr : &job));
    }
    if (const absl::Status served = context_.options.CheckServes(job); !served.ok()) {
      return call.Fail(served);
    }
    if (request.has_torch_port()) {
      context_.effects.emplace_back(PortWanted{*call.client()->link(), call.id(), job});
      return;
    }
    if (request.has_reset() && request.reset().force()) {
      for (const LinkId link : jobs_.Get(job).torch().links()) torch_.HangUp(link);
    }
    const std::optional<Rivalry> rivalry = jobs_.Get(job).Handle(call, request);
    if (!rivalry) return;
    const ClientPtr& holder = rivalry->holder;
    if (holder.get() != alive && holder != call.client() && holder->has_session()) {
      return contests_.Open(holder, call, std::move(request));
    }
    context_.Warn(rivalry->refusal);
    call.Fail(rivalry->refusal);
    if (rivalry->on_refused) rivalry->on_refused(rivalry->refusal);
  }

  v1::Reply Status(const std::string* job) const {
    v1::Reply reply;
    v1::StoreStatus& status = *reply.mutable_status();
    status.set_store_id(context_.options.store_id);
    status.set_version(Version());
    *status.mutable_started() = ToProto(started_);
    jobs_.AddStatus(job, status);
    return reply;
  }

  void OnPong(const ClientPtr& client, bool stopping) {
    if (stopping) {
      client->MarkStopping();
      client->AbortPlaces(MakeProblem(v1::Problem::CANCELLED, "this process is stopping"));
    }
    contests_.Settle(*client, !stopping);
  }

  void OnGoodbye(const Call& call, Sessions::iterator session) {
    const ClientPtr& client = call.client();
    call.Succeed();
    client->AbortAll(MakeProblem(v1::Problem::CANCELLED, "the client was closed"));
    if (Job* job = jobs_.Find(client->job())) job->Remove(*client, v1::EXITED);
    Cut(*client);
    Forget(session);
    contests_.Settle(*client, /*alive=*/false);
  }

  void HangUpLink(LinkId link) {
    links_.erase(link);
    context_.effects.emplace_back(HangUp{link});
  }

  // Hangs up the client's link, if it has one.
  void Cut(Client& client) {
    if (const std::optional<LinkId> link = client.link()) HangUpLink(*link);
    client.Disconnect();
  }

  // Gives up on a holder that did not answer its ping.
  void Drop(const ClientPtr& client) {
    Cut(*client);
    Lose(sessions_.find(client->id()));
  }

  void Lose(Sessions::iterator session) {
    const ClientPtr client = session->second.client;
    if (Job* job = jobs_.Find(client->job())) job->Remove(*client, v1::LOST);
    session->second.timer = context_.After(kClientMemory, [this, session] { Forget(session); });
    contests_.Settle(*client, /*alive=*/false);
  }

  void Forget(Sessions::iterator session) {
    Client& client = *session->second.client;
    client.AbortAll(MakeProblem(v1::Problem::CANCELLED, "the client was forgotten"));
    client.AcknowledgeAllBut({});
    if (Job* job = jobs_.Find(client.job())) job->Forget(client);
    jobs_.SweepSoon();
    sessions_.erase(session);
  }

  Context context_;
  const absl::Time started_;
  JobTable jobs_;
  torch::Connections torch_;
  Contests contests_;
  // By the id that the client chose.
  Sessions sessions_;
  std::map<LinkId, Link> links_;
  uint64_t client_serial_ = 0;
};

Store::Store(Options options, absl::Time now)
    : machine_(std::make_unique<Machine>(std::move(options), now)) {}

Store::~Store() = default;

Effects Store::Apply(Command command, absl::Time now) {
  return machine_->Apply(std::move(command), now);
}

Store::Census Store::census() const { return machine_->census(); }

bool Store::HasTorchClients(const std::string& job) const { return machine_->HasTorchClients(job); }

absl::Time Store::next_tick() const { return machine_->next_tick(); }

}  // namespace muster::core
