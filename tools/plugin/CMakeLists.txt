# Links no MLIR: a second copy beside the host's would have its own registries.
add_library(TosaRescalePlugin MODULE Plugin.cpp $<TARGET_OBJECTS:TosaRescaleObjects>)
add_dependencies(TosaRescalePlugin TosaRescalePassesIncGen)
target_compile_definitions(TosaRescalePlugin PRIVATE
  TOSA_RESCALE_VERSION="${PROJECT_VERSION}")
set_target_properties(TosaRescalePlugin PROPERTIES
  PREFIX ""
  LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib)
install(TARGETS TosaRescalePlugin DESTINATION lib COMPONENT development)
