muster_private_proto(check generated)
muster_library(check
  SOURCES
    ${generated} check.cc crew.cc inventory.cc render.cc ring_links.cc tcp_ring.cc verdict.cc
    worker.cc
  USES muster_nccl muster_system)
target_include_directories(muster_check SYSTEM PUBLIC ${PROJECT_BINARY_DIR}/generated)
