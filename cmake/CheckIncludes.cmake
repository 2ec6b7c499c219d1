# Fails if one of FILES includes a header of this project whose library is not among ALLOWED.
#
#   cmake -DROOT=. -DALLOWED="base;proto" -DFILES=proto/validate.cc -P cmake/CheckIncludes.cmake
#
# A library is named by its folder. A header belongs to the nearest folder above it that has a
# CMakeLists.txt.
cmake_minimum_required(VERSION 3.22)

foreach(file IN LISTS FILES)
  file(STRINGS ${file} lines REGEX "^#include \"")
  foreach(line IN LISTS lines)
    string(REGEX REPLACE "^#include \"([^\"]*)\".*" "\\1" header "${line}")
    # The public headers are included by the names under which they are installed.
    foreach(public client/include gpu/include proto)
      string(REGEX REPLACE "\\.pb\\.h$" ".proto" source ${public}/${header})
      if(header MATCHES "^muster/" AND EXISTS ${ROOT}/${source})
        set(header ${public}/${header})
      endif()
    endforeach()
    cmake_path(NORMAL_PATH header)
    cmake_path(GET header PARENT_PATH library)
    if(header MATCHES "^\\.\\./")
      message(FATAL_ERROR "${file} includes ${header}. Give the path from the project's root.")
    endif()
    while(NOT library STREQUAL "" AND NOT EXISTS ${ROOT}/${library}/CMakeLists.txt)
      cmake_path(GET library PARENT_PATH library)
    endwhile()
    if(NOT library STREQUAL "" AND NOT library IN_LIST ALLOWED)
      list(GET ALLOWED 0 own)
      message(SEND_ERROR
        "${file} includes ${header}, but ${own}/ does not depend on ${library}/. "
        "Its dependencies are listed in ${own}/CMakeLists.txt and explained in docs/architecture.md.")
    endif()
  endforeach()
endforeach()
