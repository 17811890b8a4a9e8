if(NOT compiles_kernels)
  message(WARNING "SKIPPED: the kernels are neither compiled nor tested, because nvcc 12 or newer was not found.")
  return()
endif()

add_executable(kernel_tests kernels_test.cu rules_test.cu)
stridecheck_use_kernels(kernel_tests)
target_link_libraries(kernel_tests PRIVATE Catch2::Catch2WithMain)
add_dependencies(gpu_tests kernel_tests)
add_test(NAME kernel_tests COMMAND kernel_tests)
set_tests_properties(kernel_tests PROPERTIES LABELS "cpu;gpu" RESOURCE_GROUPS gpus:1)

add_executable(kernels_benchmark EXCLUDE_FROM_ALL ../benchmarks/kernels_benchmark.cu)
stridecheck_use_kernels(kernels_benchmark)
