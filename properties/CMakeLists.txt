stridecheck_catch2_test(properties ${optimised_library} training.cpp collectives.cpp)
target_include_directories(properties PRIVATE ${PROJECT_SOURCE_DIR}/harness)
target_link_libraries(properties PRIVATE own_torch stridecheck::compiled large_cases)
target_precompile_headers(properties REUSE_FROM torch_tests)
set_target_properties(properties PROPERTIES UNITY_BUILD ON)
stridecheck_gpu_test(properties)

stridecheck_catch2_test(regressions regressions.cpp)
target_compile_definitions(regressions PRIVATE PROGRAM="$<TARGET_FILE:stridecheck>")
target_link_libraries(regressions PRIVATE stridecheck_compiled_core)
add_dependencies(regressions stridecheck)
stridecheck_gpu_test(regressions)
# The files state their verdicts on an idle GPU. On a busy one, loss scaling with offload has given another.
set_tests_properties(regressions_gpu PROPERTIES RUN_SERIAL ON)
