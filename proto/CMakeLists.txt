set(generated ${CMAKE_CURRENT_BINARY_DIR}/muster/v1/store.pb)
add_custom_command(
  OUTPUT ${generated}.cc ${generated}.h
  COMMAND ${PROTOC} -I ${CMAKE_CURRENT_SOURCE_DIR} --cpp_out ${CMAKE_CURRENT_BINARY_DIR}
          ${CMAKE_CURRENT_SOURCE_DIR}/muster/v1/store.proto
  DEPENDS muster/v1/store.proto)
set_source_files_properties(${generated}.cc PROPERTIES COMPILE_OPTIONS -w)

muster_library(proto GENERATED ${generated}.cc USES muster_base)
target_include_directories(muster_proto SYSTEM PUBLIC $<BUILD_INTERFACE:${CMAKE_CURRENT_BINARY_DIR}>)
