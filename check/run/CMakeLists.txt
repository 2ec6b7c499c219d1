# Carries out a check: runs the worker processes, and exchanges results between nodes.
muster_library(check_run USES muster_check_deep muster_check_plan muster_check_probes
                                muster_check_report)

# The ring's sums must be vectorised, or its bandwidth would measure the CPU and not the link.
set_source_files_properties(tcp_ring_backend.cc PROPERTIES COMPILE_OPTIONS -ftree-vectorize)
