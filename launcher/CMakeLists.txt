muster_private_proto(launcher generated)
muster_library(launcher GENERATED ${generated} USES muster_discovery nlohmann_json::nlohmann_json)
