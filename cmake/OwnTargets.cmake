# LibTorch and the CUDA kernels, for stridecheck's own program, tests and examples.

if(NOT TARGET stridecheck::torch)
  message(FATAL_ERROR "LibTorch was not found. Run ci/quickstart, or set STRIDECHECK_TORCH_DIR. "
    "For the headers alone, set STRIDECHECK_PROGRAM and STRIDECHECK_TESTS to OFF.")
endif()

get_target_property(torch_folder stridecheck::torch INTERFACE_LINK_DIRECTORIES)

add_library(own_torch INTERFACE)
target_link_libraries(own_torch INTERFACE own_settings
  $<IF:$<TARGET_EXISTS:stridecheck::cuda>,stridecheck::cuda,stridecheck::torch>)

if(STRIDECHECK_TESTS OR TARGET stridecheck::cuda)
  include(CheckLanguage)
  check_language(CUDA)
endif()
if(CMAKE_CUDA_COMPILER)
  if(NOT DEFINED CMAKE_CUDA_ARCHITECTURES AND NOT DEFINED ENV{CUDAARCHS})
    execute_process(COMMAND nvidia-smi -L RESULT_VARIABLE no_gpu OUTPUT_QUIET ERROR_QUIET)
    set(CMAKE_CUDA_ARCHITECTURES native)
    if(no_gpu)
      # Code that the driver compiles for whichever GPU the program later meets.
      set(CMAKE_CUDA_ARCHITECTURES 75-virtual)
    endif()
  endif()
  enable_language(CUDA)
endif()
# Older ones have no C++20.
if(CMAKE_CUDA_COMPILER_VERSION VERSION_GREATER_EQUAL 12)
  set(compiles_kernels ON)
endif()

function(stridecheck_use_kernels name)
  target_link_libraries(${name} PRIVATE own_settings stridecheck::kernels)
  target_include_directories(${name} PRIVATE ${PROJECT_SOURCE_DIR}/kernels)
  target_compile_options(${name} PRIVATE -Xcompiler=-Wall,-Wextra,-Wshadow,-Wconversion,-O1
    $<$<BOOL:${STRIDECHECK_WERROR}>:--Werror=all-warnings>)
endfunction()

# An empty library where the kernels cannot run, so that each program links it alike.
if(compiles_kernels AND TARGET stridecheck::cuda)
  add_library(large_cases OBJECT ${PROJECT_SOURCE_DIR}/harness/subjects/large_cases.cu)
  stridecheck_use_kernels(large_cases)
else()
  add_library(large_cases INTERFACE)
endif()
