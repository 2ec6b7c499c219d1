# `cmake --install`: the executable, and the client libraries as the CMake package `muster`.
include(CMakePackageConfigHelpers)

install(TARGETS muster COMPONENT executable)
# Clients in other languages are generated from this. The packages have it in the same place.
install(FILES proto/muster/v1/store.proto
        DESTINATION ${CMAKE_INSTALL_DATADIR}/muster/proto/muster/v1 COMPONENT executable)

foreach(library base proto client nccl)
  set_target_properties(muster_${library} PROPERTIES EXPORT_NAME ${library})
  install(TARGETS muster_${library} EXPORT muster COMPONENT libraries)
endforeach()
install(DIRECTORY client/include/ gpu/include/ TYPE INCLUDE COMPONENT libraries)
install(FILES proto/muster/v1/store.proto DESTINATION ${CMAKE_INSTALL_INCLUDEDIR}/muster/v1
        COMPONENT libraries)

set(package_dir ${CMAKE_INSTALL_LIBDIR}/cmake/muster)
install(EXPORT muster NAMESPACE muster:: FILE musterTargets.cmake DESTINATION ${package_dir}
        COMPONENT libraries)
configure_file(cmake/musterConfig.cmake.in musterConfig.cmake @ONLY)
write_basic_package_version_file(musterConfigVersion.cmake COMPATIBILITY AnyNewerVersion)
install(FILES ${PROJECT_BINARY_DIR}/musterConfig.cmake ${PROJECT_BINARY_DIR}/musterConfigVersion.cmake
        DESTINATION ${package_dir} COMPONENT libraries)
