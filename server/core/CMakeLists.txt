muster_private_proto(common/state generated)
muster_library(core GENERATED ${generated} USES muster_proto)
