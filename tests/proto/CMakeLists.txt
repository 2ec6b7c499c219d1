muster_test(proto_test USES muster_proto)
