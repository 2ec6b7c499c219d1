#include "launcher/runtime/prepare_workers.h"

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "base/environment_variables.h"
#include "base/error.h"
#include "base/token_file.h"
#include "launcher/process/worker_command.h"
#include "launcher/runtime/worker_network.h"

namespace muster::launcher {
namespace {

// Returns the variables that are the same for every worker of every attempt.
std::map<std::string, std::string> FixedVariables(const Options& options) {
  std::map<std::string, std::string> variables = {
      {"LOCAL_WORLD_SIZE", absl::StrCat(options.workers)},
      {"ROLE_NAME", options.role},
      {"TORCHELASTIC_MAX_RESTARTS", absl::StrCat(options.max_restarts)},
      {"TORCHELASTIC_USE_AGENT_STORE", options.rank_zero_hosts_store ? "False" : "True"},
      {"TORCHELASTIC_SIGNALS_TO_HANDLE",
       absl::StrJoin(options.stop_signals, ",",
                     [](std::string* out, int signal) { *out += SignalName(signal); })},
      {"TORCH_NCCL_ASYNC_ERROR_HANDLING", Env("TORCH_NCCL_ASYNC_ERROR_HANDLING").value_or("1")},
  };
  if (options.workers > 1 && std::getenv("OMP_NUM_THREADS") == nullptr)
    variables["OMP_NUM_THREADS"] = "1";
  return variables;
}

// Returns the variables that one worker gets: torchrun's, and those that lead to muster's store.
std::map<std::string, std::string> WorkerEnvironment(const Options& options,
                                                     const StartWorkers& start,
                                                     const StoreAccess& store, uint32_t local_rank,
                                                     const std::string& error_file) {
  const v1::AttemptInfo& attempt = start.attempt;
  std::map<std::string, std::string> variables = {
      {"RANK", absl::StrCat(start.place.rank() + local_rank)},
      {"WORLD_SIZE", absl::StrCat(attempt.world_size())},
      {"LOCAL_RANK", absl::StrCat(options.virtual_local_rank ? 0 : local_rank)},
      {"GROUP_RANK", absl::StrCat(start.place.node_rank())},
      {"GROUP_WORLD_SIZE", absl::StrCat(attempt.node_count())},
      {"ROLE_RANK", absl::StrCat(start.start.role_rank() + local_rank)},
      {"ROLE_WORLD_SIZE", absl::StrCat(start.start.role_size())},
      {"MASTER_ADDR", start.start.master_address()},
      {"MASTER_PORT", absl::StrCat(start.master_port)},
      {"TORCHELASTIC_RUN_ID", options.elastic_id.empty() ? attempt.run_id() : options.elastic_id},
      {"TORCHELASTIC_RESTART_COUNT", absl::StrCat(attempt.restart_count())},
      {"TORCHELASTIC_ERROR_FILE", error_file},
      {"MUSTER_ADDR", store.address},
      {"MUSTER_JOB", store.job},
      {"MUSTER_ATTEMPT", absl::StrCat(attempt.number())},
      {"MUSTER_RUN_ID", attempt.run_id()},
  };
  variables.merge(FixedVariables(options));
  if (options.virtual_local_rank)
    variables["CUDA_VISIBLE_DEVICES"] = DeviceOf(static_cast<int>(local_rank)).value_or("");
  return variables;
}

}  // namespace

EnvironmentChanges VariablesOfForkServer(const Options& options) {
  EnvironmentChanges variables = {{kTokenVariable, std::nullopt}, {"MUSTER_WATCH", std::nullopt}};
  if (!Env("GLOO_SOCKET_IFNAME")) variables["GLOO_SOCKET_IFNAME"] = std::nullopt;
  for (const auto& [name, value] : WorkerEnvironment(options, {}, {}, 0, ""))
    variables[name] = std::nullopt;
  for (const auto& [name, value] : FixedVariables(options)) variables[name] = value;
  return variables;
}

absl::StatusOr<WorkersToStart> PrepareWorkers(const Options& options,
                                              const std::vector<std::string>& program,
                                              const StartWorkers& start, const StoreAccess& store,
                                              WorkerLogs& logs) {
  WorkersToStart workers;
  workers.first_rank = static_cast<int>(start.place.rank());
  if (options.program.kind != Program::Kind::kExecutable) workers.python = program.front();
  MUSTER_ASSIGN_OR_RETURN(workers.stdio, logs.OpenStdio(workers.first_rank));
  workers.shared_environment = store.credentials.ToVariables();
  if (const auto interface = ChooseGlooInterface(start.start.master_address()))
    workers.shared_environment["GLOO_SOCKET_IFNAME"] = *interface;
  for (uint32_t local_rank = 0; const WorkerStdio::Worker& worker : workers.stdio.workers) {
    workers.specs.push_back(
        {WorkerCommand(program, options.program, static_cast<int>(local_rank)),
         WorkerEnvironment(options, start, store, local_rank, worker.error_file)});
    ++local_rank;
  }
  SpawnRequest& request = workers.request;
  request.set_lease_end(ToKeeperTime(start.lease_end));
  request.set_signals_worker_first(options.program.kind != Program::Kind::kExecutable);
  request.set_file_limit(options.file_limit);
  request.set_store_address(store.address);
  request.set_job(store.job);
  if (start.report_if_stopped) *request.mutable_report_if_stopped() = *start.report_if_stopped;
  if (start.report_if_finished) *request.mutable_report_if_finished() = *start.report_if_finished;
  return workers;
}

}  // namespace muster::launcher
