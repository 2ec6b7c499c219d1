add_subdirectory(core)

foreach(kind html css js)
  file(READ web/page.${kind} page_${kind})
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS web/page.${kind})
endforeach()
configure_file(web/assets.h.in ${PROJECT_BINARY_DIR}/generated/server/web/assets.h @ONLY)

muster_library(server USES muster_core muster_system)
# spdlog and fmt are packaged as shared libraries only, so their headers are compiled in.
target_include_directories(muster_server SYSTEM PRIVATE ${SPDLOG_INCLUDE_DIR})
target_link_libraries(muster_server PRIVATE nlohmann_json::nlohmann_json)
set_source_files_properties(log.cc PROPERTIES
  COMPILE_DEFINITIONS "SPDLOG_FMT_EXTERNAL;FMT_HEADER_ONLY")
