muster_library(discovery USES muster_client muster_server nlohmann_json::nlohmann_json)
