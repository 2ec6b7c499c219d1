add_subdirectory(simulator)

muster_test(agent_test USES launcher_simulator)
target_compile_definitions(agent_test PRIVATE
  TRANSCRIPT_DIR="${CMAKE_CURRENT_SOURCE_DIR}/transcripts")
