# Settings for stridecheck's own program, tests and examples. None reaches a consumer.

if(NOT TARGET stridecheck::torch)
  message(FATAL_ERROR "LibTorch was not found. Run ci/quickstart, or set STRIDECHECK_TORCH_DIR. "
    "For the headers alone, set STRIDECHECK_PROGRAM and STRIDECHECK_TESTS to OFF.")
endif()

option(STRIDECHECK_WERROR "Treat warnings in stridecheck's own code as errors" OFF)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)

add_library(own_settings INTERFACE)
target_compile_options(own_settings INTERFACE
  "$<$<COMPILE_LANGUAGE:CXX>:-Wall;-Wextra;-Wpedantic;-Wshadow;-Wconversion;$<$<BOOL:${STRIDECHECK_WERROR}>:-Werror>>")

# conda-forge's RapidCheck and Catch2 need the libstdc++ that lies beside them.
get_target_property(rapidcheck_library rapidcheck LOCATION)
cmake_path(GET rapidcheck_library PARENT_PATH rapidcheck_folder)
if(EXISTS ${rapidcheck_folder}/libstdc++.so)
  target_link_directories(own_settings INTERFACE ${rapidcheck_folder})
endif()

get_target_property(torch_folder stridecheck::torch INTERFACE_LINK_DIRECTORIES)
set(CMAKE_INSTALL_RPATH ${rapidcheck_folder} ${torch_folder})

add_library(own_torch INTERFACE)
target_link_libraries(own_torch INTERFACE own_settings
  $<IF:$<TARGET_EXISTS:stridecheck::cuda>,stridecheck::cuda,stridecheck::torch>)
