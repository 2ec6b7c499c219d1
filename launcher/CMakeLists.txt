muster_private_proto(launcher generated)
muster_library(launcher
  SOURCES
    ${generated} attempt.cc command.cc descendants.cc failure.cc keeper.cc launch.cc liaison.cc
    output_pump.cc nearby_hosts.cc peers.cc plan.cc route_transfer.cc scheduler.cc setup.cc shared_file.cc signals.cc
    venue.cc worker_logs.cc workers.cc
  USES muster_client muster_server nlohmann_json::nlohmann_json)
target_include_directories(muster_launcher SYSTEM PUBLIC ${PROJECT_BINARY_DIR}/generated)
