#include "server/server.h"

#include <unistd.h>

#include <algorithm>
#include <future>
#include <thread>

#include "absl/strings/str_cat.h"
#include "base/crypto.h"
#include "base/error.h"
#include "base/identify_listener.h"
#include "base/limits.h"
#include "base/message_text.h"
#include "base/network_interfaces.h"
#include "base/random.h"
#include "base/socket.h"
#include "base/this_host.h"
#include "base/time.h"
#include "base/version.h"
#include "server/failover.h"
#include "server/net/bind_port.h"
#include "server/net/connection_router.h"
#include "server/net/job_ports.h"
#include "server/net/listener.h"
#include "server/storage/folder_storage.h"
#include "server/web/http_routes.h"

namespace muster {
namespace {

using EventType = core::Event::Type;

// A store that is stopping waits this long for etcd. Clients resend what it has not answered.
constexpr std::chrono::seconds kLastCommitTime(5);
constexpr absl::Duration kDoneCheckInterval = absl::Milliseconds(500);
// The store must be idle at this many checks in a row, because for a moment all of a job's
// processes may have closed one connection and not yet opened the next.
constexpr int kDoneChecksNeeded = 5;

net::JobPorts::Range JobPortRange(const ServerOptions& options, uint64_t connections_max) {
  if (options.job_ports) return {options.job_ports->first, options.job_ports->second, 0};
  // Each job's port uses a descriptor that a connection could otherwise have.
  const size_t jobs_max = std::min(options.limits.jobs, connections_max / 4);
  if (options.port == 0 || !options.owner_job.empty() ||
      options.port + kJobPortsDefault > UINT16_MAX)
    return {0, 0, jobs_max};
  return {static_cast<uint16_t>(options.port + 1),
          static_cast<uint16_t>(options.port + kJobPortsDefault), jobs_max};
}

std::string DescribeStore(const core::Options& options) {
  return absl::StrCat("version ", Version(), ", pid ", getpid(), ", id ", options.store_id,
                      options.owner_job.empty() ? "" : ", hosted by a job's node");
}

net::AccessControl::Rules AccessRulesFor(const ServerOptions& options,
                                         const std::optional<Token>& member_token) {
  net::AccessControl::Rules rules = {.token_required = options.token_required,
                                     .allow = options.allow,
                                     .tls = !options.tls_key.empty(),
                                     .client_certificates = !options.tls_client_ca.empty(),
                                     .owner_job = options.owner_job};
  if (options.token) rules.tokens.push_back(*options.token);
  if (member_token) rules.tokens.push_back(*member_token);
  if (!options.owner_job.empty()) rules.may_apply = options.may_apply;
  return rules;
}

// Connects the parts of a store to each other, and runs their event loop on a thread.
class RunningServer final : public Server {
 public:
  RunningServer(const ServerOptions& options, net::AccessControl::Rules rules,
                std::string job_digest, core::Store store, std::unique_ptr<Storage> storage)
      : options_(options),
        identity_(DescribeStore(store.options())),
        access_(std::move(rules)),
        torch_job_(options.owner_job.empty() ? kDefaultJob : options.owner_job),
        engine_(loop_, std::move(store), std::move(storage), MakeHooks()),
        routes_(engine_, access_, event_log_, !options.torch_only),
        router_(loop_, engine_, access_, identity_, std::move(job_digest),
                std::bind_front(&web::HttpRoutes::Respond, &routes_)),
        done_check_alarm_(loop_, [this] { CheckIfDone(); }) {}

  // `etcd` is null unless the state is there.
  absl::Status Serve(Fd socket, const std::optional<net::ServerCertificate>& tls,
                     const std::shared_ptr<etcd::Client>& etcd) {
    tls_ = tls;
    port_ = LocalPort(socket.get());
    if (!options_.torch_only) MUSTER_RETURN_IF_ERROR(router_.StartGrpc(tls));
    listener_.emplace(
        loop_, router_.unauthenticated(), std::move(socket), options_.limits.first_bytes,
        std::bind_front(&net::ConnectionRouter::Route, &router_, std::cref(torch_job_)),
        std::bind_front(&runtime::Engine::Log, &engine_, EventType::kStoreProblem));
    router_.SetConnectionLimit();
    if (etcd != nullptr) {
      StandBy(etcd);
    } else {
      OpenJobPorts();
    }
    if (options_.stop_when_done) done_check_alarm_.Set(kDoneCheckInterval);
    thread_ = std::thread([this] { loop_.Run(); });
    return failover_ ? failover_->Start() : absl::OkStatus();
  }

  ~RunningServer() override {
    if (!thread_.joinable()) return;
    if (failover_) failover_->Stop();
    std::promise<void> stopped;
    RunOnLoop([this, &stopped] {
      listener_.reset();
      engine_.Shutdown([&stopped] { stopped.set_value(); });
      job_ports_.reset();
    });
    const std::future<void> has_stopped = stopped.get_future();
    if (has_stopped.wait_for(kLastCommitTime) != std::future_status::ready) {
      RunOnLoop([this] { engine_.CancelStorage(); });
      has_stopped.wait();
    }
    if (failover_) failover_->Resign();
    router_.StopGrpc();
    loop_.Stop();
    thread_.join();
  }

  uint64_t connections_max() const override { return router_.connections_max(); }
  uint16_t port() const override { return port_; }
  const std::string& identity() const override { return identity_; }

  Endpoint address() const override {
    std::vector<std::string> hosts;
    for (const Ip& ip : ReachableAt(options_.bind)) hosts.push_back(ip.ToString());
    hosts.push_back(HostName());
    return {ChooseHost(hosts), port_};
  }

  std::vector<Endpoint> ListPeers() override {
    v1::Replication view =
        RunOnLoop([this] { return engine_.store().replication().value_or(v1::Replication()); });
    view.add_standbys(view.active());
    std::vector<Endpoint> peers;
    for (const std::string& name : view.standbys()) {
      const absl::StatusOr<Endpoint> peer = Endpoint::Parse(name);
      if (peer.ok() && *peer != address()) peers.push_back(*peer);
    }
    return peers;
  }

  size_t CountMembers() override {
    return RunOnLoop([this] { return engine_.store().stats().members; });
  }

  size_t CountTorchConnections() override {
    return RunOnLoop([this] { return engine_.store().stats().torch_connections; });
  }

  void ConfirmAuthority(absl::Time until) override {
    loop_.Post([this, until] { engine_.Submit(core::ConfirmAuthority{until}); });
  }

  void RenewWorkers(WorkerStoreOptions options) override {
    RunOnLoop([this, &options] {
      torch_job_ = options.job;
      access_.AdmitWorkers(options.hosts, options.users);
      on_finding_ = std::move(options.on_finding);
      engine_.Submit(core::RenewWorkers{torch_job_});
    });
  }

  void ExpectWorkers(std::vector<v1::Process> workers) override {
    RunOnLoop([this, &workers] {
      engine_.Submit(core::ExpectWorkers{torch_job_, std::move(workers)});
    });
  }

 private:
  // Runs `work` on the event loop, waits for it, and returns its result.
  template <typename Work>
  std::invoke_result_t<Work> RunOnLoop(Work work) {
    const auto task = std::make_shared<std::packaged_task<std::invoke_result_t<Work>()>>(work);
    auto result = task->get_future();
    loop_.Post([task] { (*task)(); });
    return result.get();
  }

  std::string ChooseHost(const std::vector<std::string>& hosts) const {
    if (!tls_) return hosts.front();
    for (const std::string& host : hosts) {
      if (tls_->Covers(host)) return host;
    }
    std::vector<std::string> others = tls_->Hosts();
    // Certificates often list loopback names first, but those are of no use to another host.
    std::stable_partition(others.begin(), others.end(), [](const std::string& host) {
      return host != "localhost" && !Ip::Parse(host).value_or(Ip()).is_loopback();
    });
    return others.empty() ? hosts.front() : others.front();
  }

  // Replaces the jobs' ports with those that the engine's core has.
  void OpenJobPorts() {
    const auto in_use = [this](const std::string& job) {
      return engine_.store().ports().by_job().contains(job) || engine_.store().HasTorchClients(job);
    };
    job_ports_.emplace(
        loop_, router_.unauthenticated(), options_.bind,
        JobPortRange(options_, router_.connections_max()), options_.limits.first_bytes,
        net::JobPorts::Hooks{
            std::bind_front(&net::ConnectionRouter::Route, &router_), in_use,
            std::bind_front(&runtime::Engine::Log, &engine_, EventType::kStoreProblem)});
    for (const auto& [job, port] : engine_.store().ports().by_job()) {
      if (job != torch_job_) job_ports_->Reopen(job, port.number);
    }
  }

  void StandBy(const std::shared_ptr<etcd::Client>& etcd) {
    engine_.SetReplication({});
    router_.SetServing(false);
    core::Options durable = engine_.store().options();
    durable.durable = true;
    Failover::Hooks hooks = {
        .activate =
            [this](core::Store store, std::shared_ptr<Storage> storage) {
              RunOnLoop([&] {
                engine_.Activate(std::move(store), std::move(storage));
                OpenJobPorts();
                router_.SetServing(true);
              });
            },
        .show = [this](const auto& view) { RunOnLoop([&] { engine_.SetReplication(view); }); },
        .log =
            [this](const core::Event& event) {
              loop_.Post([this, event] { engine_.Log(event.type, event.text); });
            },
        .fail = options_.on_stop_needed};
    etcd::Candidate self;
    self.set_name(address().ToString());
    self.set_token_id(durable.token_id);
    self.set_tls(tls_.has_value());
    failover_.emplace(etcd, self, durable, std::move(hooks));
  }

  void OnReplaced(const absl::Status& reason) {
    job_ports_.reset();
    router_.SetServing(false);
    if (failover_) failover_->OnReplaced(reason);
  }

  runtime::Engine::Hooks MakeHooks() {
    return {[this](const core::Event& event) {
              event_log_.Add(event, engine_.store().RunIdOf(event.job));
              if (options_.log) options_.log(event);
            },
            [this](const v1::Problem& finding) {
              if (on_finding_) on_finding_(finding);
            },
            [this](const std::string& job) -> absl::StatusOr<uint16_t> {
              if (job == torch_job_ || !job_ports_) return port_;
              return job_ports_->Open(job);
            },
            options_.on_stop_needed, std::bind_front(&RunningServer::OnReplaced, this)};
  }

  void CheckIfDone() {
    done_checks_in_a_row_ = engine_.store().stats().done ? done_checks_in_a_row_ + 1 : 0;
    if (done_checks_in_a_row_ == kDoneChecksNeeded)
      return options_.on_stop_needed(absl::OkStatus());
    done_check_alarm_.Set(kDoneCheckInterval);
  }

  const ServerOptions options_;
  const std::string identity_;
  std::optional<net::ServerCertificate> tls_;
  EventLoop loop_;
  net::AccessControl access_;
  // The job that TCPStore clients get on the main port, and the receiver of findings about them.
  // RenewWorkers() changes both.
  std::string torch_job_;
  std::function<void(const v1::Problem&)> on_finding_;
  web::EventLog event_log_;
  runtime::Engine engine_;
  const web::HttpRoutes routes_;
  net::ConnectionRouter router_;
  std::optional<net::Listener> listener_;
  std::optional<net::JobPorts> job_ports_;
  std::optional<Failover> failover_;
  Alarm done_check_alarm_;
  int done_checks_in_a_row_ = 0;
  uint16_t port_ = 0;
  std::thread thread_;
};

// Loads the store from `storage`, and commits once to make sure that the folder can be written.
absl::StatusOr<core::Store> Recover(Storage& storage, const std::string& folder,
                                    const core::Options& core_options,
                                    const ServerOptions& options) {
  MUSTER_ASSIGN_OR_RETURN(core::Store store, runtime::LoadStore(storage, core_options));
  const bool is_new = store.has_changes();
  const absl::Status written = storage.Commit(store.TakeChanges());
  // A full disk does not stop a store that has earlier state, because that can still be read.
  if (!written.ok() && (is_new || !absl::IsResourceExhausted(written))) return written;
  if (!is_new && options.log) {
    options.log({EventType::kStore, absl::StrCat("loaded ", Count(store.stats().jobs, "job"),
                                                 " from ", Quoted(folder))});
  }
  if (!written.ok()) return runtime::LoadStore(storage, core_options);
  store.MarkSaved();
  return store;
}

}  // namespace

std::vector<Ip> ReachableAt(const Ip& bind) {
  if (!bind.is_wildcard()) return {bind};
  std::vector<Ip> ips;
  for (const Interface& interface : Interfaces()) {
    if (interface.ip.is_v4() || !bind.is_v4()) ips.push_back(interface.ip);
  }
  if (ips.empty()) ips.push_back(Ip::Loopback());
  return ips;
}

absl::StatusOr<std::unique_ptr<Server>> Server::Start(const ServerOptions& options) {
  // Members get a random token that is valid only at this store. A token derived from the owner's
  // would also give access to that job at the owner's `muster serve`.
  std::optional<Token> member_token;
  std::string job_digest;
  if (!options.owner_job.empty()) {
    if (!options.token_required)
      member_token = options.member_token.value_or(Token::Random(options.owner_job));
    MUSTER_ASSIGN_OR_RETURN(job_digest, DigestOfJob(options.owner_job));
  }
  // If signing fails, the store could not verify any token either, so it must not start.
  std::string token_id;
  if (options.token) {
    MUSTER_ASSIGN_OR_RETURN(token_id, options.token->hmac().Sign({"id\n"}));
  }
  const StatePlace* const state = options.state ? &*options.state : nullptr;
  const auto* const folder = std::get_if<std::string>(state);
  // A store on etcd starts as a standby, whose core is not durable.
  const core::Options core_options = {.store_id = RandomHex(16),
                                      .seed = RandomId(),
                                      .default_world_size = options.default_world_size,
                                      .owner_job = options.owner_job,
                                      .file_limit = RaiseFileLimit(),
                                      .limits = options.limits,
                                      .durable = folder != nullptr,
                                      .member_token = member_token ? member_token->Text() : "",
                                      .token_id = token_id,
                                      .make_secret = RandomHex,
                                      .auxiliary_job_suffix = kCheckSuffix,
                                      .history_key = kVerdictKey};
  MUSTER_RETURN_IF_ERROR(core_options.CheckRoomFor(std::max(options.default_world_size, 1U)));
  MUSTER_ASSIGN_OR_RETURN(const auto tls,
                          net::ServerCertificate::Load(options.tls_certificate, options.tls_key,
                                                       options.tls_client_ca));
  std::unique_ptr<Storage> storage;
  core::Store store(core_options, Now());
  std::shared_ptr<etcd::Client> etcd;
  if (folder != nullptr) {
    MUSTER_ASSIGN_OR_RETURN(storage, FolderStorage::Open(*folder));
    MUSTER_ASSIGN_OR_RETURN(store, Recover(*storage, *folder, core_options, options));
  } else if (const auto* url = std::get_if<etcd::Url>(state)) {
    MUSTER_ASSIGN_OR_RETURN(etcd, etcd::Client::Create(*url));
  }
  MUSTER_ASSIGN_OR_RETURN(Fd socket, net::BindPort(options.bind, options.port, options.port_flag));
  auto server = std::make_unique<RunningServer>(options, AccessRulesFor(options, member_token),
                                                job_digest, std::move(store), std::move(storage));
  MUSTER_RETURN_IF_ERROR(server->Serve(std::move(socket), tls, etcd));
  return std::unique_ptr<Server>(std::move(server));
}

}  // namespace muster
