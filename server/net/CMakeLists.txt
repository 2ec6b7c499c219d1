# Ports, access control, and a server for each protocol: gRPC, TCPStore and HTTP.
muster_private_proto(health health)
muster_private_proto(reflection reflection)
muster_library(net GENERATED ${health} ${reflection} USES muster_engine)
