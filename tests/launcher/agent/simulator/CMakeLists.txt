muster_files_of_this_folder(files)
list(FILTER files EXCLUDE REGEX "/main\\.cc$")
add_library(launcher_simulator STATIC ${files})
target_link_libraries(launcher_simulator PUBLIC muster_options muster_core muster_client
                      muster_launcher_agent)

muster_executable(simulate_launchers SOURCES main.cc USES launcher_simulator)
set(seeds 4000)
if(MUSTER_SANITIZE)
  set(seeds 150)  # Such a build is far slower.
endif()
add_test(NAME LauncherSimulation.KeepsEveryRule COMMAND simulate_launchers 0 ${seeds})
add_dependencies(unit_tests simulate_launchers)
