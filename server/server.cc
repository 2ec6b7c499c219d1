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
#include "server/net/listener.h"

namespace muster {
namespace {

class RunningServer final : public Server {
 public:
  RunningServer(const ServerOptions& options, core::Options core_options)
      : access_(options.allow.value_or(net::PrivateSubnets())),
        engine_(loop_, std::move(core_options),
                [log = options.log](const core::Log& entry) {
                  if (log) log(entry.level == core::Log::Level::kWarning, entry.text);
                }),
        http_(loop_, absl::StrCat("version ", Version(), ", pid ", getpid())) {}

  absl::Status Serve(Fd socket) {
    port_ = LocalPort(socket.get());
    MUSTER_ASSIGN_OR_RETURN(grpc_, net::GrpcFront::Start(loop_, engine_, access_));
    listener_.emplace(
        loop_, std::move(socket),
        [this](net::Protocol protocol, Fd accepted, const Ip& peer) {
          Route(protocol, std::move(accepted), peer);
        },
        [this](std::string text) { engine_.Warn(std::move(text)); });
    thread_ = std::thread([this] { loop_.Run(); });
    return absl::OkStatus();
  }

  ~RunningServer() override {
    if (!thread_.joinable()) return;
    std::promise<void> told;
    loop_.Post([this, &told] {
      listener_.reset();
      engine_.Submit(core::Shutdown{});
      told.set_value();
    });
    told.get_future().wait();
    grpc_->Stop();
    loop_.Stop();
    thread_.join();
  }

  uint16_t port() const override { return port_; }

 private:
  void Route(net::Protocol protocol, Fd socket, const Ip& peer) {
    const bool admitted = access_.Check(peer).ok();
    switch (protocol) {
      case net::Protocol::kGrpc:
        // A stranger's calls are refused one by one, so that it can be told why.
        if (!admitted)
          Complain(peer, "is not admitted; `--allow " + peer.ToString() + "` would admit it");
        return grpc_->Adopt(std::move(socket));
      case net::Protocol::kHttp:
        return http_.Adopt(std::move(socket), admitted);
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

  EventLoop loop_;
  const net::Access access_;
  net::Engine engine_;
  net::HttpFront http_;
  std::unique_ptr<net::GrpcFront> grpc_;
  std::optional<net::Listener> listener_;
  uint16_t port_ = 0;
  std::string last_complaint_;
  std::thread thread_;
};

}  // namespace

absl::StatusOr<std::unique_ptr<Server>> Server::Start(ServerOptions options) {
  core::Options core_options;
  core_options.store_id = RandomHex(16);
  core_options.seed = std::random_device()();
  core_options.default_world_size = options.default_world_size;
  core_options.file_limit = RaiseFileLimit();
  MUSTER_RETURN_IF_ERROR(core_options.CheckRoomFor(std::max(options.default_world_size, 1U)));
  MUSTER_ASSIGN_OR_RETURN(Fd socket, net::Bind(options.bind, options.port, options.port_flag));
  auto server = std::make_unique<RunningServer>(options, std::move(core_options));
  MUSTER_RETURN_IF_ERROR(server->Serve(std::move(socket)));
  return std::unique_ptr<Server>(std::move(server));
}

}  // namespace muster
