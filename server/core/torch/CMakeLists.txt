muster_library(core_torch USES muster_core_kv)
