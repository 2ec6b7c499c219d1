muster_private_proto(check generated)
muster_library(check
  SOURCES
    ${generated} assembly.cc check.cc comparison.cc crew.cc dossier.cc findings.cc gpu_probes.cc
    host_probes.cc inventory.cc planner.cc reach.cc render.cc render_html.cc ring_links.cc tcp_ring.cc
    trial.cc verdict.cc worker.cc
  USES muster_nccl muster_system)
# So that its sums are vectorised, and its bandwidth describes the link.
set_source_files_properties(tcp_ring.cc PROPERTIES COMPILE_OPTIONS -ftree-vectorize)
target_include_directories(muster_check SYSTEM PUBLIC ${PROJECT_BINARY_DIR}/generated)
