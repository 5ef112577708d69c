add_library(TosaRescaleObjects OBJECT
  Emit/Builder.cpp
  Emit/Collapse.cpp
  Emit/Contraction.cpp
  Emit/Multiply.cpp
  Emit/Pool.cpp
  Emit/Reduce.cpp
  Emit/Requantize.cpp
  Emit/Rescale.cpp
  Graph/Composites.cpp
  Graph/Constants.cpp
  Graph/Demands.cpp
  Graph/Elementwise.cpp
  Graph/Joins.cpp
  Graph/Origins.cpp
  Graph/Quantization.cpp
  Graph/Ranges.cpp
  Graph/Stretches.cpp
  Numerics/Field.cpp
  Numerics/Multiplier.cpp
  Numerics/TableFit.cpp
  Rules/Arithmetic.cpp
  Rules/Carriers.cpp
  Rules/Casts.cpp
  Rules/Comparison.cpp
  Rules/Convolution.cpp
  Rules/Division.cpp
  Rules/Lowering.cpp
  Rules/Movement.cpp
  Rules/Normalization.cpp
  Rules/Reduction.cpp
  Rules/Resize.cpp
  Rules/Selection.cpp
  Rules/Softmax.cpp
  Rules/Tables.cpp
  Support/DescribePorts.cpp
  Support/Source.cpp
  Support/Target.cpp
  Transforms/ControlFlow.cpp
  Transforms/Diagnose.cpp
  Transforms/InsertRescales.cpp
  Transforms/Legalize.cpp
  Transforms/NpuForms.cpp
  Transforms/Pipeline.cpp
  Transforms/Ports.cpp
  Transforms/Simplify.cpp
  Transforms/SplitJoins.cpp
  Transforms/StripQuantizedTypes.cpp
  Transforms/Transposes.cpp
  Transforms/Validate.cpp
)
add_subdirectory(Analysis)
add_dependencies(TosaRescaleObjects TosaRescalePassesIncGen)
target_include_directories(TosaRescaleObjects PRIVATE .)
# Parsing the TOSA headers is most of the build.
target_precompile_headers(TosaRescaleObjects PRIVATE Support/Dialects.h)

add_library(TosaRescale STATIC $<TARGET_OBJECTS:TosaRescaleObjects> Support/UpstreamPasses.cpp)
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
