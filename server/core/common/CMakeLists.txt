muster_private_proto(state generated)
muster_library(core_common GENERATED ${generated} USES muster_proto)
