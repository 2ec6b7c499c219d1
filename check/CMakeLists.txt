# Each library may use only those before it.
foreach(folder common plan probes deep report run)
  add_subdirectory(${folder})
endforeach()

# Gathers the nodes for `muster check` and `muster run --check`.
muster_library(check USES muster_check_report muster_check_run muster_discovery)
