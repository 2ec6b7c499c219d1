# How this project's own code is compiled.
add_library(muster_options INTERFACE)
target_include_directories(muster_options INTERFACE ${PROJECT_SOURCE_DIR})
target_include_directories(muster_options SYSTEM INTERFACE ${PROJECT_BINARY_DIR}/generated)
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

# Sets VARIABLE to the C++ files of this folder, and of the folders below it that have no
# CMakeLists.txt of their own.
function(muster_files_of_this_folder variable)
  file(GLOB_RECURSE files CONFIGURE_DEPENDS *.cc *.h)
  file(GLOB_RECURSE lists CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} */CMakeLists.txt)
  foreach(file IN LISTS files)
    file(RELATIVE_PATH relative ${CMAKE_CURRENT_SOURCE_DIR} ${file})
    foreach(list IN LISTS lists)
      cmake_path(GET list PARENT_PATH other_folder)
      cmake_path(IS_PREFIX other_folder ${relative} belongs_to_other)
      if(belongs_to_other)
        list(REMOVE_ITEM files ${file})
      endif()
    endforeach()
  endforeach()
  set(${variable} ${files} PARENT_SCOPE)
endfunction()

# Makes this folder's C++ files the sources of TARGET. The build fails if one of them includes a
# header from a folder that the libraries in USES do not provide, directly or indirectly.
function(muster_build_folder target)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" "" "USES")
  file(RELATIVE_PATH folder ${PROJECT_SOURCE_DIR} ${CMAKE_CURRENT_SOURCE_DIR})
  set(allowed ${folder})
  foreach(library IN LISTS arg_USES)
    if(library MATCHES "^muster_")
      # This fails for a library that is not defined yet, so dependencies cannot form a cycle.
      get_target_property(folders ${library} MUSTER_FOLDERS)
      list(APPEND allowed ${folders})
    endif()
  endforeach()
  list(REMOVE_DUPLICATES allowed)
  set_target_properties(${target} PROPERTIES MUSTER_FOLDERS "${allowed}")

  muster_files_of_this_folder(files)
  set(script ${PROJECT_SOURCE_DIR}/cmake/CheckIncludes.cmake)
  add_custom_command(
    OUTPUT includes_checked
    COMMAND ${CMAKE_COMMAND} -DROOT=${PROJECT_SOURCE_DIR} "-DALLOWED=${allowed}" "-DFILES=${files}"
            -P ${script}
    COMMAND ${CMAKE_COMMAND} -E touch includes_checked
    DEPENDS ${files} ${script}
    COMMENT "Checking the includes of ${folder}"
    VERBATIM)
  add_custom_target(${target}_includes DEPENDS includes_checked)
  add_dependencies(${target} ${target}_includes)
  target_sources(${target} PRIVATE ${files})
endfunction()

# muster_library(NAME [GENERATED ...] [USES ...]) makes this folder the static library muster_NAME.
function(muster_library name)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" "" "GENERATED;USES")
  add_library(muster_${name} STATIC ${arg_GENERATED})
  target_link_libraries(muster_${name} PRIVATE $<BUILD_INTERFACE:muster_options> PUBLIC ${arg_USES})
  muster_build_folder(muster_${name} USES ${arg_USES})
endfunction()

# muster_executable(NAME SOURCES ... [USES ...]) makes a test program or a benchmark.
function(muster_executable name)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" "" "SOURCES;USES")
  add_executable(${name} ${arg_SOURCES})
  target_link_libraries(${name} PRIVATE muster_options ${arg_USES})
endfunction()

# For clang-tidy, which needs the generated headers.
add_custom_target(muster_generated)

# muster_private_proto(NAME VARIABLE) compiles this folder's NAME.proto, and sets VARIABLE to the
# generated source file.
function(muster_private_proto name variable)
  file(RELATIVE_PATH folder ${PROJECT_SOURCE_DIR} ${CMAKE_CURRENT_SOURCE_DIR})
  set(stem ${PROJECT_BINARY_DIR}/generated/${folder}/${name}.pb)
  file(MAKE_DIRECTORY ${PROJECT_BINARY_DIR}/generated)
  add_custom_command(
    OUTPUT ${stem}.cc ${stem}.h
    COMMAND ${PROTOC} -I ${PROJECT_SOURCE_DIR} -I ${PROJECT_SOURCE_DIR}/proto
            --cpp_out ${PROJECT_BINARY_DIR}/generated ${CMAKE_CURRENT_SOURCE_DIR}/${name}.proto
    DEPENDS ${name}.proto ${PROJECT_SOURCE_DIR}/proto/muster/v1/store.proto
            ${PROJECT_SOURCE_DIR}/watch/report.proto)
  set_source_files_properties(${stem}.cc PROPERTIES COMPILE_OPTIONS -w)
  cmake_path(GET name FILENAME short_name)
  add_custom_target(muster_generated_${short_name} DEPENDS ${stem}.h muster_proto)
  add_dependencies(muster_generated muster_generated_${short_name})
  set(${variable} ${stem}.cc PARENT_SCOPE)
endfunction()

# Compiles the Python files of python/FOLDER into the executable, as the constant CONSTANT of this
# folder's generated header python_files.h.
function(muster_embed_python folder constant)
  set(source ${PROJECT_SOURCE_DIR}/python/${folder})
  file(GLOB_RECURSE names CONFIGURE_DEPENDS RELATIVE ${source} ${source}/*.py)
  set(rows "")
  foreach(name IN LISTS names)
    file(READ ${source}/${name} text)
    string(APPEND rows "    {\"${name}\", R\"asset(${text})asset\"},\n")
    set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${source}/${name})
  endforeach()
  file(RELATIVE_PATH here ${PROJECT_SOURCE_DIR} ${CMAKE_CURRENT_SOURCE_DIR})
  configure_file(${PROJECT_SOURCE_DIR}/cmake/python_files.h.in
    ${PROJECT_BINARY_DIR}/generated/${here}/python_files.h @ONLY)
endfunction()
