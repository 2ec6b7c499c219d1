muster_executable(muster
  SOURCES
    bridge.cc check.cc client_flags.cc collectives.cc env.cc keys.cc main.cc output.cc parser.cc
    reset.cc serve.cc status.cc
  USES muster_check muster_server CLI11::CLI11 nlohmann_json::nlohmann_json)
