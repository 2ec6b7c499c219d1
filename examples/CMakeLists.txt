add_executable(rendezvous rendezvous.cc)
target_link_libraries(rendezvous PRIVATE muster::client)

if(TARGET muster_cuda_headers)
  add_executable(nccl_allreduce nccl_allreduce.cc)
  target_link_libraries(nccl_allreduce PRIVATE muster::nccl CUDA::cudart_static ${NCCL_LIBRARY}
                        muster_cuda_headers)
  # Do not record libnccl's path, so that the binary can be copied to a GPU host and use its NCCL.
  set_target_properties(nccl_allreduce PROPERTIES SKIP_BUILD_RPATH ON)
endif()
