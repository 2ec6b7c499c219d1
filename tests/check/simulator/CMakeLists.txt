muster_files_of_this_folder(files)
muster_executable(simulate_check SOURCES ${files} USES muster_check_run nlohmann_json::nlohmann_json)
