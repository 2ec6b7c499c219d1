# How this project's own code is compiled.
add_library(muster_options INTERFACE)
target_include_directories(muster_options INTERFACE ${PROJECT_SOURCE_DIR})
target_link_libraries(muster_options INTERFACE muster_headers)
# Warnings are errors on CI's compiler. Those that newer ones add must not stop a user's build.
if(CMAKE_CXX_COMPILER_VERSION VERSION_LESS 13)
  set(fatal_warnings -Werror)
endif()
target_compile_options(muster_options INTERFACE
  -Wall -Wextra -Wshadow -Wconversion -Wnon-virtual-dtor ${fatal_warnings}
  -ffunction-sections -fdata-sections
  # GCC 12 and 13 report these falsely in std::string and std::optional.
  $<$<CXX_COMPILER_ID:GNU>:-Wno-restrict -Wno-maybe-uninitialized>)
if(MUSTER_SANITIZE)
  add_compile_options(-fsanitize=${MUSTER_SANITIZE} -fno-sanitize-recover=all)
  add_link_options(-fsanitize=${MUSTER_SANITIZE})
endif()

# muster_library(NAME SOURCES ... [USES ...]) makes the static library muster_NAME.
function(muster_library name)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" "" "SOURCES;USES")
  add_library(muster_${name} STATIC ${arg_SOURCES})
  target_link_libraries(muster_${name} PRIVATE $<BUILD_INTERFACE:muster_options> PUBLIC ${arg_USES})
endfunction()

# muster_executable(NAME SOURCES ... [USES ...])
function(muster_executable name)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" "" "SOURCES;USES")
  add_executable(${name} ${arg_SOURCES})
  target_link_libraries(${name} PRIVATE muster_options ${arg_USES})
endfunction()

# For clang-tidy, which needs the generated headers.
add_custom_target(muster_generated)

# muster_private_proto(ROOM VARIABLE) compiles this folder's ROOM.proto, and sets VARIABLE to the source.
function(muster_private_proto room variable)
  file(RELATIVE_PATH folder ${PROJECT_SOURCE_DIR} ${CMAKE_CURRENT_SOURCE_DIR})
  set(stem ${PROJECT_BINARY_DIR}/generated/${folder}/${room}.pb)
  file(MAKE_DIRECTORY ${PROJECT_BINARY_DIR}/generated)
  add_custom_command(
    OUTPUT ${stem}.cc ${stem}.h
    COMMAND ${PROTOC} -I ${PROJECT_SOURCE_DIR} -I ${PROJECT_SOURCE_DIR}/proto
            --cpp_out ${PROJECT_BINARY_DIR}/generated ${CMAKE_CURRENT_SOURCE_DIR}/${room}.proto
    DEPENDS ${room}.proto ${PROJECT_SOURCE_DIR}/proto/muster/v1/store.proto)
  set_source_files_properties(${stem}.cc PROPERTIES COMPILE_OPTIONS -w)
  add_custom_target(muster_generated_${room} DEPENDS ${stem}.h muster_proto)
  add_dependencies(muster_generated muster_generated_${room})
  set(${variable} ${stem}.cc PARENT_SCOPE)
endfunction()
