find_package(Catch2 3 REQUIRED)

# One CTest entry per binary: Catch2 prints each skip with its reason, and exits 4 if it ran nothing.
function(stridecheck_catch2_test name)
  add_executable(${name} ${ARGN})
  target_link_libraries(${name} PRIVATE own_settings stridecheck::catch2 Catch2::Catch2WithMain)
  target_compile_definitions(${name} PRIVATE SOURCE_DIR="${PROJECT_SOURCE_DIR}")
  target_compile_options(${name} PRIVATE -O1)
  add_test(NAME ${name} COMMAND ${name})
endfunction()

stridecheck_catch2_test(core_tests
  core/files_test.cpp core/layout_test.cpp core/placement_test.cpp core/ranks_test.cpp core/search_test.cpp
  core/values_test.cpp)

stridecheck_catch2_test(torch_tests
  torch/collective_case_test.cpp torch/collective_faults_test.cpp torch/interface_test.cpp
  torch/training_case_test.cpp torch/training_faults_test.cpp)
target_include_directories(torch_tests PRIVATE ${PROJECT_SOURCE_DIR}/harness)
target_link_libraries(torch_tests PRIVATE own_torch large_cases)
target_precompile_headers(torch_tests PRIVATE <stridecheck/tensor/process_group.hpp> <nlohmann/json.hpp> <rapidcheck.h>)

# Its tests fail on purpose; program/test_check_macro.py runs it.
add_executable(check_macro check_macro/catch2_first.cpp check_macro/catch2_then_safe.cpp
  check_macro/torch_between.cpp check_macro/torch_first.cpp)
target_link_libraries(check_macro PRIVATE own_torch stridecheck::catch2 Catch2::Catch2WithMain)
target_compile_options(check_macro PRIVATE -O0)

# With a CPU LibTorch the NCCL code cannot be linked, but it can still be compiled.
if(TARGET stridecheck_nccl_headers AND NOT TARGET stridecheck::cuda)
  add_library(nccl_compiles OBJECT ${PROJECT_SOURCE_DIR}/harness/nccl_raw/entry.cpp)
  get_target_property(nccl_version stridecheck_nccl_headers STRIDECHECK_NCCL_VERSION)
  target_compile_definitions(nccl_compiles PRIVATE $<$<VERSION_GREATER_EQUAL:${nccl_version},22800>:STRIDECHECK_RAW_NCCL>)
  target_link_libraries(nccl_compiles PRIVATE own_torch stridecheck_nccl_headers)
  target_compile_options(nccl_compiles PRIVATE -O0)
elseif(NOT TARGET stridecheck::cuda)
  message(WARNING "SKIPPED: the NCCL code is not compiled, because the CUDA Toolkit or nccl.h was not found.")
endif()

add_subdirectory(kernels)

add_executable(cases_benchmark EXCLUDE_FROM_ALL benchmarks/cases_benchmark.cpp)
target_link_libraries(cases_benchmark PRIVATE own_torch large_cases)

find_program(PYTEST pytest REQUIRED)
add_test(NAME program_tests COMMAND ${PYTEST} -q -rs -p no:cacheprovider ${CMAKE_CURRENT_SOURCE_DIR}/program)
set_tests_properties(program_tests PROPERTIES ENVIRONMENT "STRIDECHECK_BUILD=${PROJECT_BINARY_DIR}")
add_test(NAME worker_tests COMMAND ${PYTEST} -q -rs -p no:cacheprovider ${CMAKE_CURRENT_SOURCE_DIR}/worker
  -o pythonpath=${PROJECT_SOURCE_DIR}/harness/python)
