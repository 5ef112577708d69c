# Installs the library and its headers for find_package(TosaRescale).
include(CMakePackageConfigHelpers)

set(package_dir lib/cmake/TosaRescale)
target_compile_features(TosaRescale INTERFACE cxx_std_17)
install(TARGETS TosaRescale EXPORT TosaRescaleTargets
  ARCHIVE DESTINATION lib COMPONENT development
  INCLUDES DESTINATION include)
install(EXPORT TosaRescaleTargets NAMESPACE TosaRescale::
  DESTINATION ${package_dir} COMPONENT development)
install(DIRECTORY include/TosaRescale ${PROJECT_BINARY_DIR}/include/TosaRescale
  DESTINATION include COMPONENT development
  FILES_MATCHING PATTERN "*.h" PATTERN "*.h.inc" PATTERN CMakeFiles EXCLUDE)

configure_file(cmake/TosaRescaleConfig.cmake.in TosaRescaleConfig.cmake @ONLY)
write_basic_package_version_file(TosaRescaleConfigVersion.cmake
  COMPATIBILITY SameMinorVersion)
install(FILES
  ${PROJECT_BINARY_DIR}/TosaRescaleConfig.cmake
  ${PROJECT_BINARY_DIR}/TosaRescaleConfigVersion.cmake
  DESTINATION ${package_dir} COMPONENT development)
