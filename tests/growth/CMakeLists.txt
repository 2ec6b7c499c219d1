muster_files_of_this_folder(files)
muster_executable(measure_growth SOURCES ${files} USES muster_ssh nlohmann_json::nlohmann_json)
