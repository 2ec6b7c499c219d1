# The C++ tests. Those that run whole processes are in system/, under pytest.
find_package(GTest REQUIRED)
include(GoogleTest)

function(muster_test name)
  muster_executable(${name} ${ARGN})
  target_link_libraries(${name} PRIVATE GTest::gtest_main GTest::gmock)
  gtest_discover_tests(${name} DISCOVERY_MODE PRE_TEST PROPERTIES TIMEOUT 300)
endfunction()

muster_test(base_test
  SOURCES base/host_file_test.cc base/parsing_test.cc base/rank_set_test.cc USES muster_base)

muster_test(core_test
  SOURCES core/placement_test.cc core/reporter_test.cc core/script.cc core/torch_wire_test.cc
    core/transcript_test.cc
  USES muster_core)
set_source_files_properties(core/transcript_test.cc PROPERTIES
  COMPILE_DEFINITIONS TRANSCRIPT_DIR="${CMAKE_CURRENT_SOURCE_DIR}/core/transcripts")

muster_executable(simulate
  SOURCES sim/actor.cc sim/machine.cc sim/main.cc sim/oracle.cc sim/simulation.cc USES muster_core)
add_test(NAME Simulation.KeepsEveryPromise COMMAND simulate 0 500)

muster_test(journal_test SOURCES journal/journal_test.cc journal/sample_test.cc USES muster_server)
target_compile_definitions(journal_test PRIVATE SAMPLE_DIR="${CMAKE_CURRENT_SOURCE_DIR}/samples")

muster_test(net_test SOURCES net/postponed_test.cc USES muster_server)

muster_test(check_test
  SOURCES check/comparison_test.cc check/deep_judge_test.cc check/dossier_test.cc
    check/nccl_log_test.cc check/planner_test.cc check/rating_test.cc gpu/timing_plan_test.cc
  USES muster_check)

muster_test(client_test SOURCES client/client_test.cc USES muster_client muster_server)
muster_executable(crowd SOURCES client/crowd.cc USES muster_client)
muster_executable(procession SOURCES client/procession.cc USES muster_client)
muster_executable(throng SOURCES client/throng.cc USES muster_proto)
muster_executable(puppet SOURCES client/puppet.cc USES muster_client nlohmann_json::nlohmann_json)

add_subdirectory(fuzz)
add_subdirectory(gpu)
add_subdirectory(doubles)
