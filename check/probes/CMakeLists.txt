# Read-only looks at this node's hardware and software.
muster_library(check_probes USES muster_check_common muster_nccl muster_system)
