muster_test(client_test USES muster_client muster_server)
