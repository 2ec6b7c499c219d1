muster_library(client
  SOURCES client.cc convert.cc dialer.cc login.cc session.cc stream.cc tunnel.cc
  USES muster_proto)
target_include_directories(muster_client PUBLIC
  $<BUILD_INTERFACE:${CMAKE_CURRENT_SOURCE_DIR}/include>
  $<INSTALL_INTERFACE:${CMAKE_INSTALL_INCLUDEDIR}>)
target_compile_features(muster_client PUBLIC cxx_std_20)
add_library(muster::client ALIAS muster_client)
