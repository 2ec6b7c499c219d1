# The messages, the options and the small pure helpers that all parts of the check share.
muster_private_proto(check generated)
muster_library(check_common GENERATED ${generated} USES muster_proto)
