# The benchmark's one executable: the load driver, the two floors and a rendezvous node.
muster_private_proto(etcd etcd_source)
muster_executable(bench
  SOURCES ${etcd_source} main.cc node.cc floors/echo.cc floors/epoll.cc load/channel.cc
          load/crowd.cc load/driver.cc load/etcd_side.cc load/muster_side.cc load/redis_side.cc
          load/side.cc load/torch_side.cc load/wire.cc
  USES muster_client nlohmann_json::nlohmann_json)
set_source_files_properties(${etcd_source} PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
set_target_properties(bench PROPERTIES UNITY_BUILD_BATCH_SIZE 0)
