muster_private_proto(state generated)
muster_library(core
  SOURCES
    ${generated} core/account.cc core/attempt.cc core/changes.cc core/client.cc core/contests.cc
    core/guest_rounds.cc core/job.cc core/job_glance.cc core/job_keys.cc core/job_restore.cc 
    core/job_table.cc core/key_view.cc core/permissions.cc core/port_table.cc
    core/key_reads.cc core/key_space.cc core/key_writes.cc core/loading.cc core/lobby.cc
    core/lobby_diagnosis.cc core/member_rounds.cc core/options.cc core/placement.cc
    core/reporter.cc core/roll_call.cc core/round.cc core/saving.cc core/sessions.cc core/store.cc
    core/terms.cc core/timers.cc
    core/torch/connections.cc core/torch/own_keys.cc core/torch/space.cc core/torch/spaces.cc
    core/torch/starting_jobs.cc core/torch/turnout.cc core/torch/wire.cc core/torch/witness.cc
  USES muster_proto)
target_include_directories(muster_core SYSTEM PUBLIC ${PROJECT_BINARY_DIR}/generated)

foreach(kind html css js)
  file(READ web/page.${kind} page_${kind})
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS web/page.${kind})
endforeach()
configure_file(web/assets.h.in ${PROJECT_BINARY_DIR}/generated/server/web/assets.h @ONLY)

muster_library(server
  SOURCES
    net/access.cc net/bind.cc net/door.cc net/engine.cc net/grpc_calls.cc net/grpc_front.cc
    net/grpc_callers.cc net/server_tls.cc net/socket_table.cc net/strangers.cc net/tls_sniff.cc
    net/job_ports.cc net/listener.cc net/port_holder.cc net/postponed.cc net/reply_encoder.cc
    net/torch_front.cc
    journal/database.cc journal/journal.cc net/http_front.cc net/http_message.cc net/sniff.cc
    grpc_log.cc log.cc server.cc systemd.cc web/chronicle.cc web/metrics.cc web/overview.cc web/site.cc
  USES muster_core muster_system)
# spdlog and fmt are packaged as shared libraries only, so their headers are compiled in.
target_include_directories(muster_server SYSTEM PRIVATE ${SPDLOG_INCLUDE_DIR})
target_link_libraries(muster_server PRIVATE nlohmann_json::nlohmann_json)
set_source_files_properties(log.cc PROPERTIES
  COMPILE_DEFINITIONS "SPDLOG_FMT_EXTERNAL;FMT_HEADER_ONLY")
