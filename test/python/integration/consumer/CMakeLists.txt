cmake_minimum_required(VERSION 3.24)
project(Consumer LANGUAGES C CXX)

find_package(TosaRescale 0.1 REQUIRED)

add_executable(lower lower.cpp)
target_link_libraries(lower PRIVATE TosaRescale::TosaRescale MLIRParser)
