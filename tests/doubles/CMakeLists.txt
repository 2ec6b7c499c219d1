# Test doubles of C library calls, for LD_PRELOAD.
foreach(name flock_double fsync_double)
  add_library(${name} MODULE ${name}.cc)
  target_link_libraries(${name} PRIVATE muster_options)
  set_target_properties(${name} PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/doubles)
endforeach()
