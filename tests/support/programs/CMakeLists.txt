# Programs that the Python tests start.
muster_executable(many_clients SOURCES many_clients.cc USES muster_client)
muster_executable(many_jobs SOURCES many_jobs.cc USES muster_client)
muster_executable(many_nodes SOURCES many_nodes.cc USES muster_proto)
muster_executable(scripted_client
  SOURCES scripted_client.cc USES muster_client nlohmann_json::nlohmann_json)
muster_executable(nccl_user SOURCES nccl_user.cc USES muster_nccl)
muster_executable(print_python_stacks SOURCES print_python_stacks.cc USES muster_python_stack)
