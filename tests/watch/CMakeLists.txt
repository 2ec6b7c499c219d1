muster_test(watch_test USES muster_watch)
