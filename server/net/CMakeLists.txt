# Ports, access control, and a server for each protocol: gRPC, TCPStore and HTTP.
muster_private_proto(health generated)
muster_library(net GENERATED ${generated} USES muster_engine)
