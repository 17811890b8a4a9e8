stridecheck_catch2_test(properties collectives.cpp training.cpp)
target_include_directories(properties PRIVATE ${PROJECT_SOURCE_DIR}/harness)
target_link_libraries(properties PRIVATE own_torch large_cases)
target_precompile_headers(properties REUSE_FROM torch_tests)

stridecheck_catch2_test(regressions regressions.cpp)
target_compile_definitions(regressions PRIVATE PROGRAM="$<TARGET_FILE:stridecheck>")
add_dependencies(regressions stridecheck)
