# Plans the rounds of tests, and evaluates inventories and results. Nothing here does I/O, so any
# node reaches the same plan and the same verdict from the same data.
muster_library(check_plan USES muster_check_common)
