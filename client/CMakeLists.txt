muster_library(client USES muster_proto)
target_include_directories(muster_client PUBLIC
  $<BUILD_INTERFACE:${CMAKE_CURRENT_SOURCE_DIR}/include>
  $<INSTALL_INTERFACE:${CMAKE_INSTALL_INCLUDEDIR}>)
target_compile_features(muster_client PUBLIC cxx_std_20)
add_library(muster::client ALIAS muster_client)

# A library of its own, so that the installed client library needs no JSON library.
add_subdirectory(bridge)
