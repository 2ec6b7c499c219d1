muster_test(base_test USES muster_base)
