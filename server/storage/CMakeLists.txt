# The core's records on disk. Of the core, it needs only the type Record.
muster_library(storage USES muster_core_common)
