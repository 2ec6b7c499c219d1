muster_private_proto(peer generated)
muster_library(launcher_agent GENERATED ${generated} USES muster_watch muster_system)
