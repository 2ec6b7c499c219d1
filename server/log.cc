#include "server/log.h"

#include <spdlog/pattern_formatter.h>
#include <unistd.h>

#include <mutex>
#include <nlohmann/json.hpp>

#include "base/console.h"
#include "base/log_queue.h"
#include "server/grpc_log.h"

namespace muster {
namespace {

spdlog::formatter* MakeFormatter(const char* pattern) {
  return new spdlog::pattern_formatter(pattern, spdlog::pattern_time_type::utc);
}

// Returns the event's fields as JSON without the opening brace, which the pattern supplies.
std::string JsonFields(const core::Event& event) {
  nlohmann::json fields = {{"event", event.name()}, {"message", event.text}};
  if (!event.job.empty()) fields["job"] = event.job;
  return fields.dump(-1, ' ', true, nlohmann::json::error_handler_t::replace).substr(1);
}

std::string FormatLogLine(LogFormat format, const core::Event& event) {
  static spdlog::formatter& text = *MakeFormatter("%Y-%m-%dT%H:%M:%S.%eZ %^%l%$ %v");
  static spdlog::formatter& json =
      *MakeFormatter(R"({"time":"%Y-%m-%dT%H:%M:%S.%eZ","level":"%l",%v)");
  // A formatter caches the time, and so is not thread-safe.
  static std::mutex mutex;
  const bool is_text = format == LogFormat::kText;
  const std::string body = is_text ? event.text : JsonFields(event);
  const spdlog::details::log_msg message(
      "", event.is_warning() ? spdlog::level::warn : spdlog::level::info, body);
  spdlog::memory_buf_t buffer;
  const std::lock_guard lock(mutex);
  (is_text ? text : json).format(message, buffer);
  std::string line(buffer.data(), buffer.size());
  if (!is_text) return line;
  const size_t start = message.color_range_start;
  const size_t length = message.color_range_end - start;
  const Colour colour = event.is_warning() ? Colour::kYellow : Colour::kGreen;
  return line.replace(start, length, Paint(STDERR_FILENO, colour, line.substr(start, length)));
}

}  // namespace

void StartLog(LogFormat format) {
  RouteGrpcLog([format](std::string text) {
    return FormatLogLine(format, {core::Event::Type::kCallerProblem, std::move(text)});
  });
  SetLogWarningFormat([format](std::string text) {
    return FormatLogLine(format, {core::Event::Type::kStoreProblem, std::move(text)});
  });
}

void WriteLog(LogFormat format, const core::Event& event) {
  QueueLogLine(FormatLogLine(format, event));
}

}  // namespace muster
