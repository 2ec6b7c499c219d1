# The benchmark's one executable: the load driver, the two baseline servers and a rendezvous node.
muster_private_proto(etcd etcd_source)
muster_files_of_this_folder(sources)
muster_executable(bench
  SOURCES ${etcd_source} ${sources} USES muster_client muster_watch nlohmann_json::nlohmann_json)
set_source_files_properties(${etcd_source} PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
set_target_properties(bench PROPERTIES UNITY_BUILD_BATCH_SIZE 0)
