set(libraries muster_bridge muster_check muster_launcher muster_ssh CLI11::CLI11
  nlohmann_json::nlohmann_json)
add_executable(muster)
target_link_libraries(muster PRIVATE muster_options ${libraries})
muster_build_folder(muster USES ${libraries})
