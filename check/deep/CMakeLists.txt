# The GPU tests of `muster check --deep`.
muster_library(check_deep USES muster_check_probes)

# The driver compiles the kernels at run time, so the executable holds them as text.
foreach(kernel arithmetic memory tensor)
  file(READ ${kernel}.ptx text)
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${kernel}.ptx)
  file(CONFIGURE OUTPUT ${PROJECT_BINARY_DIR}/generated/check/deep/${kernel}.inc
       CONTENT [[R"ptx(@text@)ptx"]] @ONLY)
endforeach()
