muster_library(python_stack USES muster_base)
