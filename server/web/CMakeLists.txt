# The status page and the metrics. The page's files are compiled into the executable.
foreach(kind html css js)
  file(READ status_page.${kind} page_${kind})
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS status_page.${kind})
endforeach()
configure_file(status_page_assets.h.in
  ${PROJECT_BINARY_DIR}/generated/server/web/status_page_assets.h @ONLY)

muster_library(web USES muster_engine muster_net)
target_link_libraries(muster_web PRIVATE nlohmann_json::nlohmann_json)
