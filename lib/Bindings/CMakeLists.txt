find_package(Python 3.10 REQUIRED COMPONENTS Interpreter Development.Module)
execute_process(COMMAND ${Python_EXECUTABLE} -m nanobind --cmake_dir
  OUTPUT_VARIABLE nanobind_ROOT OUTPUT_STRIP_TRAILING_WHITESPACE)
find_package(nanobind CONFIG REQUIRED)

nanobind_add_module(_native NB_DOMAIN tosa_rescale NB_SUPPRESS_WARNINGS Native.cpp)
target_include_directories(_native PRIVATE ..)
target_link_libraries(_native PRIVATE TosaRescale MLIRBytecodeWriter MLIRParser)
# torch-mlir brings another copy of MLIR into the process: export none of ours.
target_link_options(_native PRIVATE LINKER:--exclude-libs,ALL)
install(TARGETS _native DESTINATION tosa_rescale COMPONENT python)
