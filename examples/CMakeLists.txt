# Each Catch2 example stands alone. They are compiled as one file to keep the build short.
stridecheck_catch2_test(example_subjects
  catch2_subject.cpp engine.cpp sharder.cpp offloader.cpp scaler.cpp embedding.cpp checkpointer.cpp)
target_link_libraries(example_subjects PRIVATE own_torch)
target_compile_options(example_subjects PRIVATE -O0)
set_target_properties(example_subjects PROPERTIES UNITY_BUILD ON)

foreach(name own_property kernel_layouts)
  add_executable(example_${name} ${name}.cpp)
  target_link_libraries(example_${name} PRIVATE own_torch)
  target_compile_options(example_${name} PRIVATE -O0)
  add_test(NAME example_${name} COMMAND example_${name})
endforeach()
