muster_private_proto(report generated)
muster_library(watch GENERATED ${generated} USES muster_proto)
