muster_library(core
  SOURCES
    core/attempt.cc core/client.cc core/contests.cc core/guest_rounds.cc core/job.cc
    core/job_restore.cc core/job_table.cc core/key_reads.cc core/key_space.cc core/key_writes.cc core/lobby.cc
    core/lobby_diagnosis.cc core/member_rounds.cc core/options.cc core/placement.cc core/reporter.cc
    core/roll_call.cc core/round.cc core/store.cc core/terms.cc core/timers.cc
    core/torch/connections.cc core/torch/own_keys.cc core/torch/space.cc core/torch/spaces.cc
    core/torch/turnout.cc core/torch/wire.cc core/torch/witness.cc
  USES muster_proto)

muster_library(server
  SOURCES
    log.cc server.cc net/access.cc net/bind.cc net/engine.cc net/grpc_calls.cc net/grpc_front.cc
    net/http_front.cc net/job_ports.cc net/listener.cc net/port_holder.cc net/sniff.cc
    net/torch_front.cc
  USES muster_core muster_system)
# spdlog and fmt are packaged as shared libraries only, so their headers are compiled in.
target_include_directories(muster_server SYSTEM PRIVATE ${SPDLOG_INCLUDE_DIR})
set_source_files_properties(log.cc PROPERTIES
  COMPILE_DEFINITIONS "SPDLOG_FMT_EXTERNAL;FMT_HEADER_ONLY")
