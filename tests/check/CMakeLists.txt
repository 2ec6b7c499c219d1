add_subdirectory(simulator)

muster_test(check_test USES muster_check_run)
