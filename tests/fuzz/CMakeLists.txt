# The other presets compile it too, so that it keeps up with the code, but do not link it.
add_library(fuzz_targets OBJECT targets.cc)
target_link_libraries(fuzz_targets PRIVATE muster_options muster_core)
if(MUSTER_SANITIZE MATCHES fuzzer)
  # Not the whole of muster_server, which would bring gRPC's headers.
  muster_executable(fuzz
    SOURCES ${PROJECT_SOURCE_DIR}/server/net/http_message.cc ${PROJECT_SOURCE_DIR}/server/net/sniff.cc
            ${PROJECT_SOURCE_DIR}/server/net/tls_sniff.cc
    USES fuzz_targets muster_core)
  target_link_options(fuzz PRIVATE -fsanitize=fuzzer)
endif()
