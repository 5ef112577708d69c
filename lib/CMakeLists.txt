add_library(TosaRescaleObjects OBJECT)
add_subdirectory(Composites)
add_dependencies(TosaRescaleObjects TosaRescalePassesIncGen TosaRescaleCompositesIncGen)
target_include_directories(TosaRescaleObjects PRIVATE .)
target_include_directories(TosaRescaleObjects SYSTEM PRIVATE ${CMAKE_CURRENT_BINARY_DIR})

# Rules/Name.cpp defines addNameRules. This list of them is all that registers it.
file(GLOB rule_files CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR}/Rules Rules/*.cpp)
list(TRANSFORM rule_files REPLACE "(.*)\\.cpp" "RULE_FILE(add\\1Rules)\n")
string(JOIN "" rule_files ${rule_files})
file(GENERATE OUTPUT RuleFiles.inc CONTENT "${rule_files}")

# Most of the build is upstream's headers. Precompiling saves parsing them, but
# each translation unit still instantiates their templates, for about 3 seconds.
# So the files of a group are compiled as one, and their static names must differ.
target_precompile_headers(TosaRescaleObjects PRIVATE Support/Dialects.h)
set_target_properties(TosaRescaleObjects PROPERTIES UNITY_BUILD ON UNITY_BUILD_MODE GROUP)
function(add_source_group name)
  list(TRANSFORM ARGN APPEND /*.cpp)
  file(GLOB sources CONFIGURE_DEPENDS ${ARGN})
  target_sources(TosaRescaleObjects PRIVATE ${sources})
  set_source_files_properties(${sources} PROPERTIES UNITY_GROUP ${name})
endfunction()
add_source_group(Checker Checker)
add_source_group(Emit Emit Lowering)
add_source_group(Graph Graph Composites Numerics Support)
add_source_group(Layout Layout)
add_source_group(Npu Npu)
add_source_group(Rules Rules)
add_source_group(Transforms Transforms)

# Apart, because the plugin's host has upstream's passes already.
add_library(TosaRescale STATIC $<TARGET_OBJECTS:TosaRescaleObjects> UpstreamPasses.cpp)
target_precompile_headers(TosaRescale REUSE_FROM TosaRescaleObjects)
target_link_libraries(TosaRescale PUBLIC
  MLIRArithDialect
  MLIRFuncDialect
  MLIRFuncInlinerExtension
  MLIRPass
  MLIRQuantDialect
  MLIRSCFDialect
  MLIRTensorDialect
  MLIRTosaDialect
  MLIRTosaTransforms
  MLIRTransforms
)

if(TOSA_RESCALE_PYTHON)
  add_subdirectory(Bindings)
endif()
