#include "launcher/preload/preloader.h"

#include <fcntl.h>
#include <unistd.h>

#include <array>
#include <filesystem>
#include <fstream>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "base/console.h"
#include "base/error.h"
#include "base/message_text.h"
#include "base/system/find_program.h"
#include "launcher/preload/memory_file.h"
#include "launcher/process/worker_command.h"
#include "proto/messages.h"

namespace muster::launcher {
namespace {

// What the workers report is imported once they have been quiet for this long, so that the server
// does not compete with their own imports.
constexpr absl::Duration kQuietBeforeImporting = absl::Seconds(2);
constexpr int kLostServersMax = 3;
constexpr int kReportPipeBytes = 1 << 20;
constexpr size_t kReportBytesMax = size_t{64} << 10;
constexpr size_t kTracebackLinesMax = 40;

// A script around Python may do something else for each rank, such as bind it to a NUMA node. The
// shims of pyenv and its like only choose an interpreter.
bool IsWrapperScript(const std::string& python) {
  const std::filesystem::path path = FindOnPath(python).value_or(python);
  std::array<char, 2> start{};
  std::ifstream(path).read(start.data(), start.size());
  return start == std::array{'#', '!'} && path.parent_path().filename() != "shims";
}

// Adds the keeper and the workers of one attempt to `fork`.
void DescribeAttempt(const ChildOptions& keeper, const SpawnRequest& request,
                     preload::Command::Fork& fork) {
  const std::vector<std::string> shared = ChangeEnvironment(keeper.environment);
  fork.set_executable(absl::StrCat("/proc/", getpid(), "/exe"));
  fork.set_kill_pipe_fd(KillPipeFd(request.file_limit()));
  fork.mutable_keeper()->set_command(JoinWords(keeper.arguments));
  fork.mutable_keeper()->set_environment(JoinWords(shared));
  for (const SpawnRequest::Worker& worker : request.workers()) {
    const ChildOptions fresh = OptionsOfWorker(worker);
    preload::Process& process = *fork.add_workers();
    process.set_command(JoinWords(fresh.arguments));
    process.set_environment(JoinWords(ChangeEnvironment(fresh.environment, shared)));
    process.set_stdout_fd(worker.stdout_fd());
    process.set_stderr_fd(worker.stderr_fd());
  }
}

}  // namespace

Preloader::Preloader(EventLoop& loop, const Options& options,
                     const std::vector<std::string>& program, EnvironmentChanges variables,
                     std::function<void(const Event&)> on_event)
    : loop_(loop),
      options_(options),
      on_event_(std::move(on_event)),
      // The last worker has the longest command line, so each worker's fits in its place.
      worker_{WorkerCommand(program, options.program, options.workers - 1),
              std::move(variables),
              {},
              options.file_limit},
      memory_path_(MemoryPath(options, program.front())),
      plan_(*options.preload, ReadScriptFacts(options.program), ReadMemory(memory_path_)),
      import_alarm_(loop, [this] {
        Save();
        if (options_.max_restarts > 0) ImportMore();
      }) {}

Preloader::~Preloader() {
  StopServer();
  ReadReports();
  Save();
}

void Preloader::Start() {
  if (IsWrapperScript(worker_.arguments.front()))
    return GiveUp(Quoted(worker_.arguments.front()) +
                  " is a script, which may differ for each rank");
  absl::StatusOr<Pipe> pipe = Pipe::Open();
  if (!pipe.ok()) return GiveUp(Error(pipe.status()).OneLine());
  reports_ = *std::move(pipe);
  fcntl(reports_.read.get(), F_SETFL, O_NONBLOCK);
  fcntl(reports_.read.get(), F_SETPIPE_SZ, kReportPipeBytes);
  reports_watch_.emplace(loop_, reports_.read.get(), Watch::For::kReading,
                         [this] { ReadReports(); });
  for (const preload::Refusal& refusal : plan_.Bans()) Tell(refusal);
  StartServer();
}

void Preloader::StartServer() {
  StopServer();
  absl::StatusOr<std::unique_ptr<ForkServer>> started = ForkServer::Start(worker_);
  if (!started.ok()) return GiveUp(Error(started.status()).OneLine());
  server_ = *std::move(started);
  server_watch_.emplace(loop_, server_->socket(), Watch::For::kReading, [this] { ReadReplies(); });
  plan_.OnNewServer();
  SetImporting("Python's own modules");
}

void Preloader::StopServer() {
  server_watch_.reset();
  if (server_ != nullptr) std::exchange(server_, nullptr)->Kill();
  // The start that is under way now says nothing about the next server.
  if (offered_) offered_ = false;
}

void Preloader::ReplaceLostServer(const std::string& reason) {
  if (++lost_servers_ == kLostServersMax) return GiveUp(reason + " too often");
  PrintInfo(reason + "; a new one is started");
  StartServer();
}

void Preloader::GiveUp(const std::string& reason) {
  PrintWarning(absl::StrCat("nothing is preloaded: ", reason, "; the job goes on"));
  StopServer();
  SetImporting("");
}

void Preloader::SetImporting(std::string what) {
  importing_ = std::move(what);
  on_event_(Preloading{importing_});
}

void Preloader::ImportMore() {
  if (server_ == nullptr || offered_.value_or(false) || !importing_.empty()) return;
  std::optional<preload::Command::Import> imports = plan_.TakeImports();
  if (!imports) return;
  for (const auto& [name, value] : worker_.environment) {
    if (!value) imports->add_varying_variables(name);
  }
  // The folder of the watcher's hook comes first in it, and is new in each attempt.
  if (options_.watch.enabled) imports->add_varying_variables("PYTHONPATH");
  imports->set_arguments_vary(WorkerCommand({}, options_.program, 0) !=
                              WorkerCommand({}, options_.program, options_.workers - 1));
  imports->set_worker_command(JoinWords(worker_.arguments));
  preload::Command command;
  command.set_workers_ahead(WorkersAhead());
  *command.mutable_import() = *std::move(imports);
  if (!server_->Send(command)) return ReplaceLostServer("the fork server has ended");
  SetImporting(Quoted(command.import().modules(0).name()));
}

uint32_t Preloader::WorkersAhead() const {
  return options_.max_restarts > 0 ? static_cast<uint32_t>(options_.workers) : 0;
}

void Preloader::Hurry() {
  ReadReports();
  ImportMore();
}

absl::StatusOr<ForkWorkers> Preloader::BeginStart() {
  MUSTER_RETURN_IF_ERROR(failure_);
  has_started_workers_ = true;
  if (!importing_.empty()) {
    // The agent has waited for as long as it can, and is in the middle of a step.
    loop_.Post([this, late = importing_] { GiveUp("importing " + late + " takes too long"); });
  }
  offered_ = server_ != nullptr && importing_.empty();
  if (!*offered_) return nullptr;
  preload::Command command;
  command.set_workers_ahead(WorkersAhead());
  plan_.Describe(*command.mutable_fork());
  command.mutable_fork()->set_server_environment(JoinWords(ChangeEnvironment(worker_.environment)));
  command.mutable_fork()->set_report_pipe(PathOfDescriptor(reports_.write.get()));
  return
      [server = server_, command](const ChildOptions& keeper, const SpawnRequest& request) mutable {
        DescribeAttempt(keeper, request, *command.mutable_fork());
        return server->Send(command, keeper.descriptors);
      };
}

void Preloader::EndStart(bool was_forked) {
  // These may say why the server has not forked, and then replace it.
  if (server_ != nullptr) ReadReplies();
  if (std::exchange(offered_, std::nullopt).value_or(false) && !was_forked)
    ReplaceLostServer("the fork server has not answered");
}

void Preloader::Tell(const preload::Refusal& refusal) {
  if (const std::optional<std::string> line = plan_.TakeLine(refusal)) PrintInfo(*line);
}

void Preloader::ReadReplies() {
  const std::shared_ptr<ForkServer> server = server_;
  while (server == server_) {
    const std::optional<preload::Reply> reply = server->Receive();
    if (!reply) break;
    OnReply(*reply);
  }
  if (server != server_ || !server->has_ended()) return;
  const std::string last_words = server->LastWords();
  last_words.empty() ? ReplaceLostServer("the fork server has ended")
                     : GiveUp("the fork server has failed with " + Quoted(last_words));
}

void Preloader::OnReply(const preload::Reply& reply) {
  if (reply.has_importing()) return SetImporting(Quoted(reply.importing()));
  if (reply.has_failure()) return OnFailure(reply.failure());
  if (reply.has_refusal()) {
    if (plan_.OnRefusal(reply.refusal())) Tell(reply.refusal());
    return;
  }
  if (reply.has_changed_file()) {
    PrintInfo(Printable(reply.changed_file()) + " has changed, so the fork server starts afresh");
    return StartServer();
  }
  if (reply.imported_all()) Save();
  importing_.clear();
  ImportMore();
  if (importing_.empty()) SetImporting("");
}

void Preloader::OnFailure(const preload::Reply::Failure& failure) {
  std::vector<std::string> lines = absl::StrSplit(failure.traceback(), '\n', absl::SkipEmpty());
  preload::Refusal refusal;
  refusal.set_module(failure.module());
  refusal.set_culprit(failure.module());
  refusal.set_reason("fails to import");
  if (!plan_.OnRefusal(refusal)) return;
  // A script may expect the import to fail. If it does not, its workers show the traceback.
  if (plan_.learns() || has_started_workers_) return Tell(refusal);
  Error error = Failure(absl::StrCat("--preload cannot import ", Quoted(failure.module())));
  for (size_t i = lines.size() - std::min(lines.size(), kTracebackLinesMax); i < lines.size(); ++i)
    error.Note(Printable(lines[i]));
  failure_ = error;
  StopServer();
  SetImporting("");
}

void Preloader::ReadReports() {
  std::array<char, kReportBytesMax> buffer{};
  for (size_t total = 0; total < kReportPipeBytes; total += buffer.size()) {
    const ssize_t got = read(reports_.read.get(), buffer.data(), buffer.size());
    if (got <= 0) return;
    received_.append(buffer.data(), static_cast<size_t>(got));
    std::vector<std::string> lines = absl::StrSplit(received_, '\n');
    received_ = lines.back().substr(0, kReportBytesMax);
    lines.pop_back();
    for (const std::string& line : lines) {
      if (preload::Report report; FromJson(line, report)) OnReport(report);
    }
  }
}

void Preloader::OnReport(const preload::Report& report) {
  import_alarm_.Set(kQuietBeforeImporting);
  if (report.has_imported()) return plan_.OnImported(report.imported());
  if (!report.has_refusal() || !plan_.OnRefusal(report.refusal())) return;
  PrintInfo(DescribeRefusal(report.refusal()) +
            (report.consequence().empty() ? "" : "; " + Printable(report.consequence())));
  if (server_ != nullptr) StartServer();
}

void Preloader::Save() {
  file_thread_.Post(
      [path = memory_path_, memory = plan_.Remember()] { WriteMemory(path, memory); });
}

}  // namespace muster::launcher
