muster_files_of_this_folder(files)
list(FILTER files EXCLUDE REGEX "/main\\.cc$")
add_library(launcher_simulator STATIC ${files})
target_link_libraries(launcher_simulator PUBLIC muster_options muster_core muster_client
                      muster_launcher_agent)

muster_executable(simulate_launchers SOURCES main.cc USES launcher_simulator)
# A build with sanitizers is some thirty times slower.
add_test(NAME LauncherSimulation.KeepsEveryRule
         COMMAND simulate_launchers 0 $<IF:$<BOOL:${MUSTER_SANITIZE}>,150,4000>)
add_dependencies(unit_tests simulate_launchers)
