add_subdirectory(getenv_log)
muster_embed_python(fork_server kForkServerFiles)
muster_private_proto(preload generated)
muster_library(launcher_preload GENERATED ${generated} USES muster_launcher_probes)

# This file includes the library's bytes, so it is compiled again when they change.
set(library ${CMAKE_CURRENT_BINARY_DIR}/getenv_log/libgetenv_log.so)
add_dependencies(muster_launcher_preload getenv_log)
set_source_files_properties(getenv_log_bytes.cc PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON
  OBJECT_DEPENDS ${library} COMPILE_DEFINITIONS MUSTER_GETENV_LOG_LIBRARY="${library}")
