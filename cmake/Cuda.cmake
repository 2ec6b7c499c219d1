# Defines `muster_cuda_headers` and NCCL_LIBRARY where the CUDA Toolkit and NCCL are installed. Only
# an example and a test need them: muster itself loads both at run time.
find_package(CUDAToolkit QUIET)
if(CUDAToolkit_FOUND)
  find_path(NCCL_INCLUDE_DIR nccl.h HINTS ${CUDAToolkit_INCLUDE_DIRS} ENV NCCL_ROOT
            PATH_SUFFIXES include)
  find_library(NCCL_LIBRARY NAMES nccl libnccl.so.2 HINTS ${CUDAToolkit_LIBRARY_DIR} ENV NCCL_ROOT
               PATH_SUFFIXES lib)
endif()

if(TARGET CUDA::cudart_static AND NCCL_INCLUDE_DIR AND NCCL_LIBRARY)
  add_library(muster_cuda_headers INTERFACE)
  target_include_directories(muster_cuda_headers SYSTEM INTERFACE ${CUDAToolkit_INCLUDE_DIRS}
                             ${NCCL_INCLUDE_DIR})
elseif(MUSTER_REQUIRE_CUDA)
  message(FATAL_ERROR "The CUDA Toolkit or NCCL was not found. Set CUDAToolkit_ROOT and NCCL_ROOT.")
else()
  message(STATUS "No CUDA Toolkit with NCCL: skipping the NCCL example and the test of its headers")
endif()
