set(generated ${PROJECT_BINARY_DIR}/generated/check/check.pb)
file(MAKE_DIRECTORY ${PROJECT_BINARY_DIR}/generated)
add_custom_command(
  OUTPUT ${generated}.cc ${generated}.h
  COMMAND ${PROTOC} -I ${PROJECT_SOURCE_DIR} -I ${PROJECT_SOURCE_DIR}/proto
          --cpp_out ${PROJECT_BINARY_DIR}/generated ${CMAKE_CURRENT_SOURCE_DIR}/check.proto
  DEPENDS check.proto ${PROJECT_SOURCE_DIR}/proto/muster/v1/store.proto)
set_source_files_properties(${generated}.cc PROPERTIES COMPILE_OPTIONS -w)

muster_library(check
  SOURCES
    ${generated}.cc check.cc crew.cc inventory.cc render.cc ring_links.cc tcp_ring.cc verdict.cc
    worker.cc
  USES muster_nccl muster_system)
target_include_directories(muster_check SYSTEM PUBLIC ${PROJECT_BINARY_DIR}/generated)

# For clang-tidy, which needs the generated headers and nothing built.
add_custom_target(muster_generated DEPENDS ${generated}.h)
add_dependencies(muster_generated muster_proto)
add_dependencies(muster_check muster_generated)
