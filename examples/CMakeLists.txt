stridecheck_catch2_test(example_catch2_subject catch2_subject.cpp)

foreach(name own_property kernel_layouts)
  add_executable(example_${name} ${name}.cpp)
  target_compile_options(example_${name} PRIVATE -O0)
  add_test(NAME example_${name} COMMAND example_${name})
endforeach()

foreach(name catch2_subject own_property kernel_layouts)
  target_link_libraries(example_${name} PRIVATE own_torch)
endforeach()
