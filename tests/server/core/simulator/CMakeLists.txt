muster_files_of_this_folder(files)
muster_executable(simulate SOURCES ${files} USES muster_engine muster_client)
add_test(NAME Simulation.KeepsEveryPromise COMMAND simulate 0 500)
add_dependencies(unit_tests simulate)
