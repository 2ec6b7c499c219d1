# Ports, access control, and a server for each protocol: gRPC, TCPStore and HTTP.
muster_library(net USES muster_engine)
