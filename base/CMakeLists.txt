muster_library(base)
set_source_files_properties(version.cc PROPERTIES
  COMPILE_DEFINITIONS MUSTER_VERSION="${PROJECT_VERSION}")
# Every library uses this one, which puts the third-party archives last on every link line.
target_link_libraries(muster_base INTERFACE
  $<BUILD_INTERFACE:muster_runtime> $<INSTALL_INTERFACE:PkgConfig::muster_dependencies>)

add_subdirectory(system)
