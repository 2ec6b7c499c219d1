#include "server/grpc_log.h"

#include <grpc/support/log.h>
#include <grpcpp/grpcpp.h>

#include <mutex>
#include <utility>

#include "absl/strings/str_cat.h"
#include "base/environment_variables.h"
#include "base/log_queue.h"
#include "base/message_text.h"
#include "base/time.h"

// Newer versions of gRPC log through Abseil.
#if defined(GRPC_CPP_VERSION_MINOR) && GRPC_CPP_VERSION_MINOR >= 65
#define MUSTER_GRPC_LOGS_TO_ABSEIL
#include "absl/log/globals.h"
#include "absl/log/initialize.h"
#include "absl/log/log_sink.h"
#include "absl/log/log_sink_registry.h"
#endif

namespace muster {
namespace {

constexpr int kGrpcLinesPerMinute = 5;

// gRPC may abort the process right after a line, so it waits this long for the line to be written.
constexpr absl::Duration kGrpcFlushTime = absl::Milliseconds(100);

std::function<std::string(std::string)>& GrpcLineFormat() {
  static auto& format = *new std::function<std::string(std::string)>;
  return format;
}

void LogGrpcLine(absl::string_view text) {
  static const bool kVerbose = Env("GRPC_VERBOSITY").has_value();
  static std::mutex mutex;
  static absl::Time minute_start;
  static int lines = 0;
  const std::lock_guard lock(mutex);
  if (Now() - minute_start > absl::Minutes(1)) {
    minute_start = Now();
    lines = 0;
  }
  if (!kVerbose && lines == kGrpcLinesPerMinute) return;
  if (!kVerbose) ++lines;
  QueueLogLine(GrpcLineFormat()("gRPC: " + Printable(text)));
  FlushLog(kGrpcFlushTime);
}

}  // namespace

void RouteGrpcLog(std::function<std::string(std::string)> format) {
  if (std::exchange(GrpcLineFormat(), std::move(format)) != nullptr) return;
#ifdef MUSTER_GRPC_LOGS_TO_ABSEIL
  struct Sink final : absl::LogSink {
    void Send(const absl::LogEntry& entry) override { LogGrpcLine(entry.text_message()); }
  };
  absl::InitializeLog();
  absl::SetStderrThreshold(absl::LogSeverityAtLeast::kFatal);
  absl::AddLogSink(new Sink);
#else
  gpr_set_log_function([](gpr_log_func_args* line) { LogGrpcLine(line->message); });
#endif
}

}  // namespace muster
