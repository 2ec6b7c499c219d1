muster_executable(muster
  SOURCES
    bridge.cc check.cc checking.cc client_flags.cc collectives.cc completion.cc env.cc
    hosting_flags.cc keys.cc main.cc old_glibc.cc output.cc parser.cc reset.cc run.cc run_flags.cc
    serve.cc serve_flags.cc status.cc token.cc torchrun_parser.cc worker_store.cc
  USES muster_check muster_launcher CLI11::CLI11 nlohmann_json::nlohmann_json)
