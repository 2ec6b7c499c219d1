# The hook's Python files are compiled into the executable.
set(hook ${PROJECT_SOURCE_DIR}/python/hook)
file(GLOB_RECURSE names CONFIGURE_DEPENDS RELATIVE ${hook} ${hook}/*.py)
set(hook_files "")
foreach(name IN LISTS names)
  file(READ ${hook}/${name} text)
  string(APPEND hook_files "    {\"${name}\", R\"asset(${text})asset\"},\n")
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${hook}/${name})
endforeach()
configure_file(hook_files.h.in ${PROJECT_BINARY_DIR}/generated/launcher/probes/hook_files.h @ONLY)

muster_library(launcher_probes USES muster_launcher_process muster_python_stack)
