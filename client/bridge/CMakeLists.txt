muster_library(bridge USES muster_client nlohmann_json::nlohmann_json)
