cmake_minimum_required(VERSION 3.25)
project(consumer LANGUAGES CXX)

find_package(stridecheck 0.1 REQUIRED COMPONENTS torch)
add_executable(consumer ../../examples/kernel_layouts.cpp)
target_link_libraries(consumer PRIVATE stridecheck::torch)
