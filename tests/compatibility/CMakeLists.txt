# These programs use the library as release 0.1 documented it. When one stops compiling or passing, so does a user's
# code, so mend the library and leave the test as it is.

stridecheck_catch2_test(compatibility_consumer consumer/consumer.cpp)
target_link_libraries(compatibility_consumer PRIVATE own_torch)
target_compile_options(compatibility_consumer PRIVATE -O0)

if(compiles_kernels)
  add_library(compatibility_kernels OBJECT consumer/kernels.cu)
  stridecheck_use_kernels(compatibility_kernels)
else()
  message(WARNING "SKIPPED: the kernels' names of release 0.1 are not checked, because nvcc 12 or newer was not found.")
endif()
