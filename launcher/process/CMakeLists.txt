muster_private_proto(keeper generated)
muster_library(launcher_process GENERATED ${generated}
  USES muster_launcher_agent muster_client nlohmann_json::nlohmann_json)
