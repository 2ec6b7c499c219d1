# Each of these libraries may use only those that come before it.
add_subdirectory(core)
add_subdirectory(storage)
add_subdirectory(etcd)
add_subdirectory(runtime)
add_subdirectory(net)
add_subdirectory(web)

muster_library(server USES muster_etcd muster_net muster_web)
# spdlog and fmt are packaged as shared libraries only, so their headers are compiled in.
target_include_directories(muster_server SYSTEM PRIVATE ${SPDLOG_INCLUDE_DIR})
target_link_libraries(muster_server PRIVATE nlohmann_json::nlohmann_json)
set_source_files_properties(log.cc PROPERTIES
  COMPILE_DEFINITIONS "SPDLOG_FMT_EXTERNAL;FMT_HEADER_ONLY")
