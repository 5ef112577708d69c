add_executable(tosa-rescale-opt tosa-rescale-opt.cpp)
target_link_libraries(tosa-rescale-opt PRIVATE TosaRescale MLIROptLib LLVMRemarks)
set_target_properties(tosa-rescale-opt PROPERTIES
  RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)
install(TARGETS tosa-rescale-opt DESTINATION tosa_rescale/bin COMPONENT python)
