cmake_minimum_required(VERSION 3.24)
project(TosaRescale VERSION 0.1.0 LANGUAGES C CXX)

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_VISIBILITY_INLINES_HIDDEN ON)

if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release)
endif()

option(TOSA_RESCALE_PYTHON "Build the Python extension" ON)

find_package(MLIR CONFIG QUIET HINTS /usr/lib/llvm-22/lib/cmake/mlir)
if(NOT MLIR_FOUND OR NOT LLVM_VERSION_MAJOR EQUAL 22)
  message(FATAL_ERROR "MLIR 22 was not found. On Debian, install it with\n"
    "  sudo apt-get install libmlir-22-dev mlir-22-tools llvm-22-dev zlib1g-dev libzstd-dev\n"
    "or name its CMake directory with -DMLIR_DIR=...")
endif()
list(APPEND CMAKE_MODULE_PATH ${MLIR_CMAKE_DIR} ${LLVM_CMAKE_DIR})
include(TableGen)
include(AddLLVM)
include(AddMLIR)

# Distributions link MLIR's archives to the 150 MB libLLVM. The few archives
# that they really use give small binaries that need no LLVM at run time.
set_property(TARGET LLVMSupport PROPERTY INTERFACE_LINK_LIBRARIES
  ${CMAKE_DL_LIBS} m ZLIB::ZLIB LLVMDemangle)
foreach(library IN LISTS MLIR_EXPORTED_TARGETS)
  get_target_property(dependencies ${library} INTERFACE_LINK_LIBRARIES)
  if(dependencies)
    list(TRANSFORM dependencies REPLACE "^LLVM$" "LLVMSupport")
    set_property(TARGET ${library} PROPERTY INTERFACE_LINK_LIBRARIES ${dependencies})
  endif()
endforeach()
target_link_libraries(MLIRRemarkStreamer INTERFACE LLVMRemarks)

include_directories(SYSTEM ${MLIR_INCLUDE_DIRS} ${PROJECT_BINARY_DIR}/include)
include_directories(include)
add_compile_options(-Wall -Wextra -Wno-deprecated-declarations -Wno-unused-parameter -Wno-missing-field-initializers)
if(CMAKE_CXX_COMPILER_ID STREQUAL GNU)
  # GCC's optimizer raises these falsely, inside std::optional and std::string.
  add_compile_options(
    -Wno-array-bounds -Wno-maybe-uninitialized -Wno-restrict -Wno-stringop-overflow)
endif()
add_link_options(LINKER:--gc-sections LINKER:--as-needed)

add_subdirectory(include/TosaRescale)
add_subdirectory(lib)
add_subdirectory(tools/tosa-rescale-opt)
add_subdirectory(tools/plugin)
include(cmake/Package.cmake)
