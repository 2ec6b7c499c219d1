add_subdirectory(simulator)

muster_test(core_test USES muster_core)
target_compile_definitions(core_test PRIVATE
  TRANSCRIPT_DIR="${CMAKE_CURRENT_SOURCE_DIR}/transcripts")
