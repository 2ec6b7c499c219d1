add_subdirectory(abi)
add_subdirectory(doubles)

muster_test(gpu_test USES muster_nccl)
