muster_library(base SOURCES
  address.cc console.cc crypto.cc error.cc fd.cc host_file.cc host_list.cc identify.cc rank_set.cc
  socket.cc table.cc text.cc this_host.cc time.cc tls.cc token.cc token_file.cc version.cc)
set_source_files_properties(version.cc PROPERTIES
  COMPILE_DEFINITIONS MUSTER_VERSION="${PROJECT_VERSION}")
# Every room uses this one, which puts the third-party archives last on every link line.
target_link_libraries(muster_base INTERFACE
  $<BUILD_INTERFACE:muster_runtime> $<INSTALL_INTERFACE:PkgConfig::muster_dependencies>)

# Apart, so that users of the client library need neither libevent nor these.
muster_library(system SOURCES event_loop.cc child.cc programs.cc USES muster_base)
