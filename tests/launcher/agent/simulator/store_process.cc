#include "tests/launcher/agent/simulator/store_process.h"

#include <cerrno>
#include <stdexcept>

#include "absl/strings/str_cat.h"
#include "base/error.h"

namespace muster::sim {
namespace {

core::Store LoadStore(World& world, absl::Time now, absl::Duration silence_limit,
                      const Disk* disk) {
  const uint64_t seed = world.Random(UINT64_MAX);
  const core::Options options = {.store_id = absl::StrCat("store ", seed),
                                 .seed = seed,
                                 .limits = {.silence = silence_limit},
                                 .durable = disk != nullptr};
  std::vector<core::Record> records;
  for (const auto& [id, value] : disk != nullptr ? *disk : Disk()) records.push_back({id, value});
  absl::StatusOr<core::Store> store = core::Store::Load(options, std::move(records), now);
  if (!store.ok())
    throw std::runtime_error("the store cannot load what it saved: " + store.status().ToString());
  return *std::move(store);
}

}  // namespace

StoreProcess::StoreProcess(World& world, Process& process, absl::Duration silence_limit, Disk* disk,
                           bool checks_invariants)
    : world_(world),
      process_(process),
      silence_limit_(silence_limit),
      disk_(disk),
      checks_invariants_(checks_invariants),
      store_(LoadStore(world, Clock(), silence_limit, disk)) {
  Apply(core::Tick{});
}

void StoreProcess::Accept(const std::shared_ptr<Connection>& connection) {
  connection->link = ++last_link_;
  connections_[connection->link] = connection;
  world_.Send(connection->to_store, 0, [this, link = connection->link] {
    Apply(core::Opened{link, Ip::Loopback(), /*unary=*/false});
  });
}

void StoreProcess::Receive(const Connection& connection, const v1::Request& request) {
  if (request.renew().has_attempt_id())
    renewals_[connection.link] = {request.renew().attempt_id(), world_.now()};
  Apply(core::Received{connection.link, request});
}

bool StoreProcess::HearsMemberOf(uint64_t attempt_id) const {
  return std::any_of(renewals_.begin(), renewals_.end(), [&](const auto& entry) {
    const auto& [id, time] = entry.second;
    return id == attempt_id && world_.now() - time < silence_limit_ * 0.9;
  });
}

void StoreProcess::Apply(core::Command command) {
  if (!running_) return;
  if (const auto* closed = std::get_if<core::Closed>(&command)) HangUp(closed->link);
  core::Effects effects = store_.Apply(std::move(command), Clock());
  if (const absl::Status held = checks_invariants_ ? store_.CheckInvariants() : absl::OkStatus();
      !held.ok()) {
    throw std::runtime_error(absl::StrCat("the store broke an invariant: ", held.message()));
  }
  for (core::Record& record : store_.TakeChanges()) {
    if (record.value) {
      (*disk_)[record.id] = *std::move(record.value);
    } else {
      disk_->erase(record.id);
    }
  }
  store_.MarkSaved();
  for (core::Effect& effect : effects) Perform(effect);
  if (store_.next_tick() >= tick_at_) return;
  tick_at_ = store_.next_tick();
  world_.After(process_.host->Elapsed(tick_at_) - world_.now(), process_, [this, at = tick_at_] {
    if (at != tick_at_) return;
    tick_at_ = absl::InfiniteFuture();
    Apply(core::Tick{});
  });
}

void StoreProcess::Perform(core::Effect& effect) {
  if (const auto* event = std::get_if<core::Event>(&effect); event && on_log) on_log(*event);
  if (const auto* hang_up = std::get_if<core::HangUp>(&effect)) HangUp(hang_up->link);
  const auto* send = std::get_if<core::Send>(&effect);
  if (send == nullptr) return;
  if (send->reply->has_membership()) on_placement(send->reply->run().attempt());
  const auto found = connections_.find(send->link);
  if (found == connections_.end()) return;
  world_.Send(
      found->second->to_client, send->reply->ByteSizeLong(),
      [connection = std::weak_ptr(found->second), id = send->request_id, shared = send->reply] {
        v1::Reply reply = *shared;
        reply.set_id(id);
        connection.lock()->on_reply(reply);
      },
      delay);
}

void StoreProcess::HangUp(core::LinkId link) {
  const auto entry = connections_.extract(link);
  renewals_.erase(link);
  if (!entry) return;
  entry.mapped()->to_store->closed = true;
  world_.Send(entry.mapped()->to_client, 0, entry.mapped()->on_closed, delay);
}

void StoreProcess::CheckKeepalive() {
  for (const auto& [link, connection] : connections_) {
    Process& client = *connection->to_client->to;
    if (world_.Connects(*client.host, *process_.host) && !client.paused && !process_.paused) {
      connection->broken_since.reset();
      continue;
    }
    if (!connection->broken_since) connection->broken_since = world_.now();
    const absl::Duration broken = world_.now() - *connection->broken_since;
    if (broken > silence_limit_ / kClientTimeoutsPerSilence && !client.paused &&
        !connection->to_client->closed) {
      world_.After({}, client, [pipe = connection->to_client, closed = connection->on_closed] {
        if (!pipe->closed) closed();
      });
    }
    if (broken > silence_limit_ + silence_limit_ / kStorePingsPerSilence && !process_.paused)
      world_.After({}, process_, [this, id = link] { Apply(core::Closed{id}); });
  }
}

void StoreProcess::ResetConnections() {
  for (const auto& [link, connection] : connections_)
    world_.After({}, process_, [this, id = link] { Apply(core::Closed{id}); });
}

void StoreProcess::Stop() {
  while (!connections_.empty()) HangUp(connections_.begin()->first);
  running_ = false;
}

void StoreClient::Open(const std::string& job) {
  Close(/*says_goodbye=*/true);
  job_ = job;
  NewSession();
  DialSoon(absl::ZeroDuration());
}

void StoreClient::NewSession() {
  v1::HelloRequest identity;
  identity.set_client_id(absl::StrCat("session ", ++sessions_, " of process ", pid_));
  identity.set_job(job_);
  session_.emplace(identity, [this](const v1::Request& request) { Write(request); });
}

void StoreClient::DialSoon(absl::Duration delay) {
  world_.After(delay + world_.Latency(), process_, [this, dial = ++dials_] {
    if (dial == dials_) Dial();
  });
}

void StoreClient::Dial() {
  store_ = hooks_.locate();
  if (store_ != nullptr && !world_.Connects(*process_.host, *store_->process().host))
    return Fail(ETIMEDOUT);
  if (store_ == nullptr || !store_->running()) return Fail(ECONNREFUSED);
  connection_ = std::make_shared<StoreProcess::Connection>(StoreProcess::Connection{
      0, std::make_shared<Pipe>(Pipe{process_.host, &store_->process()}),
      std::make_shared<Pipe>(Pipe{store_->process().host, &process_}),
      [this](const v1::Reply& reply) { OnReply(reply); }, [this] { Fail(0); }});
  store_->Accept(connection_);
  v1::Process process;
  process.set_host(process_.host->name);
  process.set_pid(pid_);
  process.add_addresses(process_.host->address);
  Write(session_->MakeHello(process));
}

void StoreClient::Write(const v1::Request& request) {
  world_.Send(connection_->to_store, request.ByteSizeLong(),
              [store = store_, connection = std::weak_ptr(connection_), request] {
                store->Receive(*connection.lock(), request);
              });
}

void StoreClient::OnReply(const v1::Reply& reply) {
  if (!session_->connected()) {
    const bool is_new = !session_->has_connected();
    if (reply.has_hello() && session_->Resume(reply.hello(), Clock()).ok())
      return hooks_.on_connected(is_new, *store_);
    HangUp();
    NewSession();
    DialSoon(absl::Milliseconds(100));
  } else if (reply.ping()) {
    session_->AnswerPing(stopping);
  } else if (session_->Receive(reply)) {
    const uint64_t tag = tags_.at(reply.id());
    if (!reply.has_progress()) tags_.erase(reply.id());
    hooks_.on_reply(tag, reply);
  }
}

void StoreClient::Post(uint64_t tag, v1::Request request, absl::Time deadline) {
  if (session_->connected())
    tags_[session_->StartOnce(std::move(request), deadline, Clock())] = tag;
}

void StoreClient::HangUp() {
  if (connection_ == nullptr) return;
  connection_->to_client->closed = true;
  world_.Send(connection_->to_store, 0,
              [store = store_, link = connection_->link] { store->Apply(core::Closed{link}); });
  connection_.reset();
  session_->Disconnect();
  tags_.clear();
}

void StoreClient::Fail(int os_error) {
  HangUp();
  DialSoon(os_error == ETIMEDOUT
               ? absl::Seconds(1)
               : world_.Between(absl::Milliseconds(250), absl::Milliseconds(500)));
  const std::string headline =
      absl::StrCat(session_->has_connected() ? "lost contact with" : "cannot reach",
                   " the store: ", os_error == 0 ? "the connection closed" : ErrnoText(os_error));
  hooks_.on_disconnected(Error(absl::StatusCode::kUnavailable, headline).CausedBy(os_error));
}

void StoreClient::Close(bool says_goodbye) {
  ++dials_;
  if (says_goodbye && session_ && session_->connected()) {
    v1::Request goodbye;
    goodbye.mutable_goodbye();
    session_->StartOnce(goodbye, Clock(), Clock());
  }
  HangUp();
}

}  // namespace muster::sim
