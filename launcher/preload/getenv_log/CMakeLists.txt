# It is loaded into the workers' Python, so it links to nothing and is never sanitized.
add_library(getenv_log MODULE getenv_log.cc)
target_compile_options(getenv_log PRIVATE
  -Wall -Wextra -g0 -fno-sanitize=all -fno-builtin -fno-exceptions -fno-stack-protector)
target_link_options(getenv_log PRIVATE -fno-sanitize=all -nostdlib -s)
set_target_properties(getenv_log PROPERTIES UNITY_BUILD OFF
  LIBRARY_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})
