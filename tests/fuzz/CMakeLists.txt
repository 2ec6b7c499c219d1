# Every preset compiles the fuzz targets, so that they keep up with the code. Only the fuzz preset
# links them.
add_library(fuzz_targets OBJECT targets.cc)
target_link_libraries(fuzz_targets PRIVATE muster_options muster_core)
if(MUSTER_SANITIZE MATCHES fuzzer)
  # These files are compiled again here, because the whole of muster_net would bring gRPC's headers.
  muster_executable(fuzz
    SOURCES ${PROJECT_SOURCE_DIR}/server/net/http_message.cc
            ${PROJECT_SOURCE_DIR}/server/net/protocol_detection.cc
            ${PROJECT_SOURCE_DIR}/server/net/tls_protocol_detection.cc
    USES fuzz_targets muster_core)
  target_link_options(fuzz PRIVATE -fsanitize=fuzzer)
endif()
