muster_library(nccl USES muster_client ${CMAKE_DL_LIBS})
target_include_directories(muster_nccl PUBLIC $<BUILD_INTERFACE:${CMAKE_CURRENT_SOURCE_DIR}/include>)
add_library(muster::nccl ALIAS muster_nccl)
