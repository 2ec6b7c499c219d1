# The engine, which gives the core its clock and its disk. The library is not named for its folder,
# because muster_runtime stands for the third-party libraries (see cmake/Dependencies.cmake).
muster_library(engine USES muster_core muster_storage muster_system)
