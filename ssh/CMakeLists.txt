muster_private_proto(ssh generated)
muster_library(ssh GENERATED ${generated} USES muster_check muster_launcher)
