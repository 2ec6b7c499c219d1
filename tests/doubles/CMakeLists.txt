# Test doubles of C library calls, for LD_PRELOAD.
add_library(flock_double MODULE flock_double.cc)
target_link_libraries(flock_double PRIVATE muster_options)
set_target_properties(flock_double PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/doubles)
