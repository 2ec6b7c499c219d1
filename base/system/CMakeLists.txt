# This is separate from base/, so that users of the client library do not need libevent.
muster_library(system USES muster_base)
