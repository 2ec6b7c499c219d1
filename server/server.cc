#include "server/server.h"

#include <unistd.h>

#include <future>
#include <random>
#include <thread>

#include "absl/strings/str_cat.h"
#include "base/error.h"
#include "base/socket.h"
#include "base/text.h"
#include "base/this_host.h"
#include "base/version.h"
#include "server/net/bind.h"
#include "server/net/grpc_front.h"
#include "server/net/http_front.h"
#include "server/net/job_ports.h"
#include "server/net/listener.h"
#include "server/net/torch_front.h"

namespace muster {
namespace {

std::pair<uint16_t, uint16_t> JobPortRange(const ServerOptions& options) {
  if (options.job_ports) return *options.job_ports;
  if (options.port == 0 || options.port + kJobPortsDefault > UINT16_MAX) return {0, 0};
  return {options.port + 1, options.port + kJobPortsDefault};
}

std::string DescribeStore(const core::Options& options) {
  return absl::StrCat(
      "version ", Version(), ", pid ", getpid(), ", id ", options.store_id,
      options.owner_job.empty() ? "" : ", hosted by job " + Quoted(options.owner_job));
}

class RunningServer final : public Server {
 public:
  RunningServer(const ServerOptions& options, const core::Options& core_options)
      : options_(options),
        identity_(DescribeStore(core_options)),
        access_(options.allow.value_or(net::PrivateSubnets())),
        torch_job_(options.owner_job.empty() ? "default" : options.owner_job),
        engine_(loop_, core_options, MakeHooks()),
        http_(loop_, identity_),
        torch_(loop_, engine_) {}

  absl::Status Serve(Fd socket) {
    port_ = LocalPort(socket.get());
    if (!options_.torch_only) {
      MUSTER_ASSIGN_OR_RETURN(grpc_, net::GrpcFront::Start(loop_, engine_, access_));
    }
    const auto warn = [this](std::string text) { engine_.Warn(std::move(text)); };
    const auto route = std::bind_front(&RunningServer::Route, this);
    listener_.emplace(loop_, std::move(socket), std::bind_front(route, std::cref(torch_job_)),
                      warn);
    const auto in_use = [this](const std::string& job) {
      return engine_.store().HasTorchClients(job);
    };
    const auto [first, last] = JobPortRange(options_);
    job_ports_.emplace(loop_, options_.bind, first, last,
                       net::JobPorts::Hooks{route, in_use, warn});
    thread_ = std::thread([this] { loop_.Run(); });
    return absl::OkStatus();
  }

  ~RunningServer() override {
    if (!thread_.joinable()) return;
    OnLoop([this] {
      listener_.reset();
      engine_.Submit(core::Shutdown{});
      job_ports_.reset();
    });
    if (grpc_ != nullptr) grpc_->Stop();
    loop_.Stop();
    thread_.join();
  }

  uint16_t port() const override { return port_; }
  const std::string& identity() const override { return identity_; }

  size_t CountMembers() override {
    return OnLoop([this] { return engine_.store().census().members; });
  }

  size_t CountTorchConnections() override {
    return OnLoop([this] { return engine_.store().census().torch_connections; });
  }

  void RenewWorkers(WorkerOptions options) override {
    OnLoop([this, &options] {
      torch_job_ = options.job;
      torch_access_.emplace(std::move(options.allow));
      on_finding_ = std::move(options.on_finding);
      engine_.Submit(core::RenewWorkers{torch_job_});
    });
  }

  void ExpectWorkers(std::vector<v1::Process> workers) override {
    OnLoop([this, &workers] {
      engine_.Submit(core::ExpectWorkers{torch_job_, std::move(workers)});
    });
  }

 private:
  template <typename Work>
  std::invoke_result_t<Work> OnLoop(Work work) {
    const auto task = std::make_shared<std::packaged_task<std::invoke_result_t<Work>()>>(work);
    auto result = task->get_future();
    loop_.Post([task] { (*task)(); });
    return result.get();
  }

  net::Engine::Hooks MakeHooks() {
    return {[this](const core::Log& entry) {
              if (options_.log) options_.log(entry.level == core::Log::Level::kWarning, entry.text);
            },
            [this](const v1::Problem& finding) {
              if (on_finding_) on_finding_(finding);
            },
            [this](const std::string& job) -> absl::StatusOr<uint16_t> {
              if (job == torch_job_ || !job_ports_) return port_;
              return job_ports_->Open(job);
            }};
  }

  // `job` is the one that PyTorch's clients get on the port that was called.
  void Route(const std::string& job, net::Protocol protocol, Fd socket, const Ip& peer) {
    const bool torch = protocol == net::Protocol::kTorch;
    const bool admitted = (torch && torch_access_ ? *torch_access_ : access_).Check(peer).ok();
    if (!admitted && protocol != net::Protocol::kHttp) {
      Complain(peer, "is not admitted; `--allow " + peer.ToString() + "` would admit it");
    }
    switch (protocol) {
      case net::Protocol::kGrpc:
        // A stranger's calls are refused one by one, so that it can be told why.
        if (grpc_ != nullptr) grpc_->Adopt(std::move(socket));
        return;
      case net::Protocol::kTorch:
        if (admitted) torch_.Adopt(std::move(socket), peer, job);
        return;
      case net::Protocol::kHttp:
        return http_.Adopt(std::move(socket), admitted);
      case net::Protocol::kOldTorch:
        return Complain(peer, "seems to be PyTorch 2.1 or older; muster needs torch 2.3 or later");
      case net::Protocol::kTls:
        return Complain(peer, "tried TLS, which this store does not speak");
      default:
        return Complain(peer, "speaks no protocol that this store knows");
    }
  }

  // Logs a caller's fault, unless it was also the last one logged: callers retry.
  void Complain(const Ip& peer, const std::string& fault) {
    const std::string text = absl::StrCat("a caller from ", peer.ToString(), " ", fault);
    if (std::exchange(last_complaint_, text) != text) engine_.Warn(text);
  }

  const ServerOptions options_;
  const std::string identity_;
  EventLoop loop_;
  const net::Access access_;
  // These three change when a launcher renews its workers.
  std::string torch_job_;
  std::optional<net::Access> torch_access_;
  std::function<void(const v1::Problem&)> on_finding_;
  net::Engine engine_;
  net::HttpFront http_;
  net::TorchFront torch_;
  std::unique_ptr<net::GrpcFront> grpc_;
  std::optional<net::Listener> listener_;
  std::optional<net::JobPorts> job_ports_;
  uint16_t port_ = 0;
  std::string last_complaint_;
  std::thread thread_;
};

}  // namespace

absl::StatusOr<std::unique_ptr<Server>> Server::Start(const ServerOptions& options) {
  core::Options core_options;
  core_options.store_id = RandomHex(16);
  core_options.seed = std::random_device()();
  core_options.default_world_size = options.default_world_size;
  core_options.owner_job = options.owner_job;
  core_options.file_limit = RaiseFileLimit();
  MUSTER_RETURN_IF_ERROR(core_options.CheckRoomFor(std::max(options.default_world_size, 1U)));
  MUSTER_ASSIGN_OR_RETURN(Fd socket, net::Bind(options.bind, options.port, options.port_flag));
  auto server = std::make_unique<RunningServer>(options, core_options);
  MUSTER_RETURN_IF_ERROR(server->Serve(std::move(socket)));
  return std::unique_ptr<Server>(std::move(server));
}

}  // namespace muster
