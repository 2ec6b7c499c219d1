# Finds the libraries. muster's own are compiled against `muster_headers`; executables are linked against
# `muster_runtime`, which uses static archives where all are installed, so that copying the
# executable is an install.
find_package(Threads REQUIRED)
find_package(PkgConfig REQUIRED)
find_package(CLI11 CONFIG REQUIRED)
find_package(nlohmann_json CONFIG REQUIRED)
# The one that belongs to the library, not the one that a conda environment puts first on PATH.
pkg_get_variable(protobuf_prefix protobuf prefix)
find_program(PROTOC protoc HINTS ${protobuf_prefix}/bin REQUIRED)
find_path(SPDLOG_INCLUDE_DIR spdlog/logger.h REQUIRED)

# What the installed client library needs. musterConfig.cmake asks for the same.
set(MUSTER_CLIENT_MODULES grpc++ protobuf openssl absl_statusor absl_time absl_str_format)
# Abseil has had it since 2023.
pkg_check_modules(ABSL_LOG QUIET absl_log_globals)
if(ABSL_LOG_FOUND)
  set(log_module absl_log_globals)
endif()
pkg_check_modules(LIBS REQUIRED ${MUSTER_CLIENT_MODULES} absl_flat_hash_map libevent_core
                  libevent_pthreads re2 sqlite3 zlib ${log_module})

add_library(muster_headers INTERFACE)
target_include_directories(muster_headers SYSTEM INTERFACE ${LIBS_INCLUDE_DIRS})

set(glibc_parts c m dl rt pthread)
set(archives "")
set(link_statically ON)
set(names ${LIBS_STATIC_LIBRARIES})
list(REMOVE_DUPLICATES names)
# pkg-config names libatomic for other architectures, and the whole of libevent beside its core.
list(REMOVE_ITEM names ${glibc_parts} atomic event)
# Only where pkg-config points: the system's archives do not match a conda environment's headers.
pkg_get_variable(library_folder protobuf libdir)
foreach(name IN LISTS names)
  find_library(ARCHIVE_${name} lib${name}.a PATHS ${library_folder} ${LIBS_STATIC_LIBRARY_DIRS}
               NO_DEFAULT_PATH)
  if(ARCHIVE_${name})
    list(APPEND archives ${ARCHIVE_${name}})
  else()
    set(link_statically OFF)
  endif()
endforeach()

# An executable needs the glibc that it was linked against. So where `scripts/setup old-glibc` has
# installed glibc 2.28, `muster` is linked against that. cli/old_glibc_shims.cc adds what it lacks.
function(muster_link_for_old_glibc)
  file(GLOB installed CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/build/env-glibc-2-28/.installed)
  execute_process(COMMAND getconf GNU_LIBC_VERSION OUTPUT_VARIABLE own_glibc ERROR_QUIET)
  # That is Debian 12's. Newer systems' libraries call functions that those shims do not have.
  if(NOT installed OR NOT own_glibc MATCHES "^glibc 2\\.36")
    return()
  endif()
  set(sysroot ${PROJECT_SOURCE_DIR}/build/env-glibc-2-28/x86_64-conda-linux-gnu/sysroot)
  set(options --sysroot=${sysroot} -B${sysroot}/usr/lib64 -L${sysroot}/usr/lib64 -pthread)
  set(is_muster $<STREQUAL:$<TARGET_PROPERTY:NAME>,muster>)
  target_link_options(muster_runtime INTERFACE "$<${is_muster}:${options}>")
  target_compile_definitions(muster_headers INTERFACE $<${is_muster}:MUSTER_GLIBC_2_28>)
endfunction()

add_library(muster_runtime INTERFACE)
if(link_statically)
  target_link_libraries(muster_runtime INTERFACE -Wl,--start-group ${archives} -Wl,--end-group)
  target_link_options(muster_runtime INTERFACE -Wl,--gc-sections)
  if(NOT MUSTER_SANITIZE)
    # Nothing is exported, so libnccl, loaded later, keeps to its own C++ runtime.
    target_link_options(muster_runtime INTERFACE
      -Wl,--exclude-libs,ALL -static-libstdc++ -static-libgcc)
    muster_link_for_old_glibc()
  endif()
else()
  message(STATUS "Some static libraries are missing, so executables will need shared ones")
  target_link_directories(muster_runtime INTERFACE ${LIBS_LIBRARY_DIRS})
  target_link_libraries(muster_runtime INTERFACE ${LIBS_LINK_LIBRARIES})
endif()
target_link_libraries(muster_runtime INTERFACE Threads::Threads ${CMAKE_DL_LIBS})
