add_subdirectory(core)

muster_test(server_test USES muster_server)
target_compile_definitions(server_test PRIVATE SAMPLE_DIR="${PROJECT_SOURCE_DIR}/tests/samples")
