# Each folder may use only those that come before it in this list.
foreach(folder agent process python_stack probes preload runtime)
  add_subdirectory(${folder})
endforeach()

muster_library(launcher USES muster_launcher_runtime nlohmann_json::nlohmann_json)
