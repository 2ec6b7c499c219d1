# Each folder may use only those that come before it in this list.
foreach(folder common sessions kv collectives rendezvous launchers torch jobs persist operations)
  add_subdirectory(${folder})
endforeach()

muster_library(core USES muster_core_operations muster_core_persist)
