#include "server/log.h"

#include <spdlog/logger.h>
#include <spdlog/sinks/ansicolor_sink.h>

#include "base/this_host.h"

namespace muster {
namespace {

spdlog::logger* MakeLogger() {
  const auto colour = Env("NO_COLOR") ? spdlog::color_mode::never : spdlog::color_mode::automatic;
  auto* logger = new spdlog::logger(
      "muster", std::make_shared<spdlog::sinks::ansicolor_stderr_sink_mt>(colour));
  logger->set_pattern("%Y-%m-%dT%H:%M:%S.%eZ %^%l%$ %v", spdlog::pattern_time_type::utc);
  return logger;
}

}  // namespace

void WriteLog(bool is_warning, const std::string& text) {
  static spdlog::logger& logger = *MakeLogger();
  logger.log(is_warning ? spdlog::level::warn : spdlog::level::info, spdlog::string_view_t(text));
}

}  // namespace muster
