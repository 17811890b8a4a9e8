find_package(Catch2 3 REQUIRED)

# It builds only what the tests with the label gpu need.
add_custom_target(gpu_tests)

# Runs the tests that are tagged [gpu], with a slot on each of two GPUs if CTest has a resource file.
function(stridecheck_gpu_test name)
  add_dependencies(gpu_tests ${name})
  add_test(NAME ${name}_gpu COMMAND ${name} [gpu]~[alone] --min-duration 5)
  set_tests_properties(${name}_gpu PROPERTIES LABELS gpu RESOURCE_GROUPS 2,gpus:1 SKIP_RETURN_CODE 4)
endfunction()

# Runs those that are tagged [alone] too, while no other test runs.
function(stridecheck_alone_on_gpu_test name)
  add_test(NAME ${name}_alone_on_gpu COMMAND ${name} [gpu][alone] --min-duration 5)
  set_tests_properties(${name}_alone_on_gpu PROPERTIES LABELS gpu RESOURCE_GROUPS gpus:1 RUN_SERIAL ON SKIP_RETURN_CODE 4)
endfunction()

# One CTest entry per binary: Catch2 prints each skip with its reason, and exits 4 if it ran nothing.
function(stridecheck_catch2_test name)
  add_executable(${name} ${ARGN})
  target_link_libraries(${name} PRIVATE own_settings stridecheck::catch2 Catch2::Catch2WithMain)
  target_compile_definitions(${name} PRIVATE SOURCE_DIR="${PROJECT_SOURCE_DIR}")
  target_compile_options(${name} PRIVATE -O0)
  add_test(NAME ${name} COMMAND ${name} ~[gpu])
  set_tests_properties(${name} PROPERTIES LABELS cpu)
endfunction()

stridecheck_catch2_test(core_tests ${optimised_core}
  core/files_test.cpp core/judge_test.cpp core/launcher_test.cpp core/layout_test.cpp core/ranks_test.cpp
  core/lockstep_test.cpp core/seating_test.cpp core/sensitivity_test.cpp core/values_test.cpp core/nccl_files_test.cpp
  core/nccl_limits_test.cpp core/search_test.cpp core/history_test.cpp core/effort_test.cpp core/operators_test.cpp
  core/parallel_test.cpp core/gpu_pool_test.cpp)
target_link_libraries(core_tests PRIVATE stridecheck_compiled_core)
# Ranks look this function up by name, and a test stands in for it.
target_link_options(core_tests PRIVATE LINKER:--export-dynamic-symbol=ncclGroupEnd)
# Reading the headers is most of a test file's compile time, so several files are compiled as one.
set_target_properties(core_tests PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 11)

# The references in Python are reached through two of the program's own files.
stridecheck_catch2_test(torch_tests ${optimised_library}
  torch/training_faults_test.cpp torch/collective_faults_test.cpp torch/interface_test.cpp torch/near_misses_test.cpp
  torch/parallel_faults_test.cpp torch/training_case_test.cpp torch/collective_case_test.cpp
  torch/python_reference_test.cpp torch/sharded_function_test.cpp torch/probe_test.cpp
  "$<FILTER:$<TARGET_OBJECTS:driver_objects>,INCLUDE,bridge/(host|interpreter)>")
target_include_directories(torch_tests PRIVATE ${PROJECT_SOURCE_DIR}/harness)
target_link_libraries(torch_tests PRIVATE own_torch stridecheck::compiled large_cases)
stridecheck_gpu_test(torch_tests)
# Another test's kernels would change the timing of the planted races, and take the memory of the large cases.
stridecheck_alone_on_gpu_test(torch_tests)
# A training test leads each batch, because torch/optim does not compile after `using namespace stridecheck`.
set_target_properties(torch_tests PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 5)
target_precompile_headers(torch_tests PRIVATE <stridecheck/tensor/process_group.hpp> <nlohmann/json.hpp>
  <torch/csrc/jit/serialization/pickle.h> <torch/optim/adam.h> <torch/optim/adamw.h> <torch/optim/sgd.h>)

# Its tests fail on purpose; program/test_check_macro.py runs it.
add_executable(check_macro check_macro/catch2_first.cpp check_macro/catch2_then_safe.cpp
  check_macro/torch_between.cpp check_macro/torch_first.cpp)
target_link_libraries(check_macro PRIVATE own_torch stridecheck::compiled stridecheck::catch2 Catch2::Catch2WithMain)
target_compile_options(check_macro PRIVATE -O0)

# With a CPU LibTorch the NCCL code cannot be linked, but it can still be compiled.
if(TARGET stridecheck_nccl_headers AND NOT TARGET stridecheck::cuda)
  add_library(nccl_compiles OBJECT ${PROJECT_SOURCE_DIR}/harness/subjects/nccl_raw/checks.cpp)
  get_target_property(nccl_version stridecheck_nccl_headers STRIDECHECK_NCCL_VERSION)
  target_compile_definitions(nccl_compiles PRIVATE $<$<VERSION_GREATER_EQUAL:${nccl_version},22800>:STRIDECHECK_RAW_NCCL>)
  target_link_libraries(nccl_compiles PRIVATE own_torch stridecheck::compiled stridecheck_nccl_headers)
  target_compile_options(nccl_compiles PRIVATE -O0)
elseif(NOT TARGET stridecheck::cuda)
  message(WARNING "SKIPPED: the NCCL code is not compiled, because the CUDA Toolkit or nccl.h was not found.")
endif()

add_subdirectory(kernels)
add_subdirectory(compatibility)

# ci/fuzz builds it with sanitizers. It is here for the linters.
add_library(fuzz_targets OBJECT EXCLUDE_FROM_ALL fuzz/targets.cpp)
target_link_libraries(fuzz_targets PRIVATE own_settings stridecheck::core)

add_executable(cases_benchmark EXCLUDE_FROM_ALL benchmarks/cases_benchmark.cpp)
target_link_libraries(cases_benchmark PRIVATE own_torch stridecheck::compiled large_cases)

find_program(PYTEST pytest)
if(NOT PYTEST)
  message(WARNING "SKIPPED: the tests that are written in Python, because pytest was not found.")
  return()
endif()
foreach(folder program answers compatibility packaging hosts worker)
  add_test(NAME ${folder}_tests COMMAND ${PYTEST} -q -rs -p no:cacheprovider ${CMAKE_CURRENT_SOURCE_DIR}/${folder}
    -o "pythonpath=${CMAKE_CURRENT_SOURCE_DIR} ${PROJECT_SOURCE_DIR}/harness/python")
  set_tests_properties(${folder}_tests PROPERTIES LABELS cpu ENVIRONMENT "STRIDECHECK_BUILD=${PROJECT_BINARY_DIR}")
endforeach()
