# Test doubles of the NVIDIA libraries, under the real ones' names in a folder of their own.
function(muster_double target name version)
  add_library(${target} SHARED ${ARGN})
  target_link_libraries(${target} PRIVATE muster_options)
  set_target_properties(${target} PROPERTIES
    OUTPUT_NAME ${name} SOVERSION ${version} LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/doubles)
endfunction()

muster_double(cuda_double cuda 1 cuda_double.cc ptx_interpreter.cc)
muster_double(cudart_double cudart 11.0 cudart_double.cc)
muster_double(nccl_double nccl 2
  nccl_double.cc nccl_environment.cc nccl_bootstrap_root.cc)
muster_double(nvml_double nvidia-ml 1 nvml_double.cc)
target_link_libraries(cudart_double PRIVATE cuda_double)
target_link_options(cudart_double PRIVATE
  LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/cudart.map)
target_link_libraries(nccl_double PRIVATE cuda_double Threads::Threads)
