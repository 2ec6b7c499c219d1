#include "server/log.h"

#include <spdlog/logger.h>
#include <spdlog/sinks/ansicolor_sink.h>

#include <nlohmann/json.hpp>

#include "base/environment_variables.h"

namespace muster {
namespace {

spdlog::logger* MakeLogger(const char* pattern) {
  const auto colour = Env("NO_COLOR") ? spdlog::color_mode::never : spdlog::color_mode::automatic;
  auto* logger = new spdlog::logger(
      "muster", std::make_shared<spdlog::sinks::ansicolor_stderr_sink_mt>(colour));
  logger->set_pattern(pattern, spdlog::pattern_time_type::utc);
  return logger;
}

}  // namespace

void WriteLog(LogFormat format, const core::Event& event) {
  static spdlog::logger& text = *MakeLogger("%Y-%m-%dT%H:%M:%S.%eZ %^%l%$ %v");
  static spdlog::logger& json = *MakeLogger(R"({"time":"%Y-%m-%dT%H:%M:%S.%eZ","level":"%l",%v)");
  const auto level = event.is_warning() ? spdlog::level::warn : spdlog::level::info;
  if (format == LogFormat::kText) return text.log(level, spdlog::string_view_t(event.text));
  nlohmann::json fields = {{"event", event.name()}, {"message", event.text}};
  if (!event.job.empty()) fields["job"] = event.job;
  const std::string object = fields.dump(-1, ' ', true, nlohmann::json::error_handler_t::replace);
  // The logger's pattern has already written the opening brace.
  json.log(level, spdlog::string_view_t(object.data() + 1, object.size() - 1));
}

}  // namespace muster
