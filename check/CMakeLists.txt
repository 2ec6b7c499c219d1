muster_private_proto(common/check generated)

# The driver compiles the kernels of --deep at run time, so the executable holds them as text.
foreach(kernel arithmetic memory tensor)
  file(READ deep/${kernel}.ptx text)
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS deep/${kernel}.ptx)
  file(CONFIGURE OUTPUT ${PROJECT_BINARY_DIR}/generated/check/deep/${kernel}.inc
       CONTENT [[R"ptx(@text@)ptx"]] @ONLY)
endforeach()

muster_library(check GENERATED ${generated} USES muster_discovery muster_nccl muster_system)
# So that its sums are vectorised, and its bandwidth describes the link.
set_source_files_properties(tcp_ring.cc PROPERTIES COMPILE_OPTIONS -ftree-vectorize)
