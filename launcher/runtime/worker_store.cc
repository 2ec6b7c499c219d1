#include "launcher/runtime/worker_store.h"

#include "absl/strings/str_cat.h"
#include "base/console.h"
#include "base/error.h"
#include "discovery/hosted_store_limits.h"

namespace muster::launcher {

absl::StatusOr<std::unique_ptr<WorkerStore>> WorkerStore::Open(
    const discovery::RendezvousConfig& config, const Options& run, bool on_loopback,
    std::shared_ptr<Server> hosted, std::function<void(const v1::Problem&)> on_finding) {
  const bool is_hosted_port = hosted != nullptr && hosted->port() == run.master_port;
  const bool is_shared = is_hosted_port && !run.rank_zero_hosts_store;
  if (!is_shared) {
    ServerOptions options;
    options.bind = on_loopback ? Ip::Loopback() : config.bind;
    options.port = static_cast<uint16_t>(is_hosted_port ? 0 : run.master_port.value_or(0));
    options.port_flag = "--master-port";
    options.allow = config.allow;
    options.torch_only = true;
    options.limits = discovery::HostedStoreLimits(config.job_bytes);
    options.log = [](const core::Event& event) {
      if (event.type == core::Event::Type::kCallerProblem) PrintWarning(event.text);
    };
    absl::StatusOr<std::unique_ptr<Server>> started = Server::Start(options);
    if (!started.ok() && run.master_port_may_change && options.port != 0) {
      PrintWarning(absl::StrCat("port ", options.port,
                                " of --master-port is in use, so the workers get another; torchrun "
                                "ignores the flag here"));
      options.port = 0;
      started = Server::Start(options);
    }
    MUSTER_ASSIGN_OR_RETURN(hosted, std::move(started));
  }
  std::unique_ptr<WorkerStore> store(new WorkerStore);
  store->server_ = std::move(hosted);
  store->job_ = is_shared ? config.job + "/workers" : config.job;
  store->on_finding_ = std::move(on_finding);
  return store;
}

WorkerStore::~WorkerStore() { server_->RenewWorkers({job_, {}, nullptr}); }

void WorkerStore::Admit(const AdmitWorkers& admit) {
  WorkerStoreOptions workers = {.job = job_, .on_finding = on_finding_, .users = admit.users};
  // Root is admitted too, since a worker that starts a container often runs as root there.
  workers.users.push_back(0);
  for (const std::string& address : admit.addresses) {
    if (const std::optional<Ip> ip = Ip::Parse(address)) workers.hosts.push_back(*ip);
  }
  server_->RenewWorkers(std::move(workers));
}

}  // namespace muster::launcher
