# Tells the scripts in ci/ which C++ libraries this machine already has, in a version that stridecheck can use.
# It writes survey.txt, with a line `NAME PREFIX` for each. NAME is the library's name on conda-forge.
cmake_minimum_required(VERSION 3.25)
project(survey LANGUAGES CXX)

set(survey ${PROJECT_BINARY_DIR}/survey.txt)
file(WRITE ${survey} "")

function(report name header target)
  if(NOT TARGET ${target})
    return()
  endif()
  get_target_property(folders ${target} INTERFACE_INCLUDE_DIRECTORIES)
  find_path(headers ${header} HINTS ${folders} NO_CACHE REQUIRED)
  get_filename_component(prefix ${headers}/.. ABSOLUTE)
  file(APPEND ${survey} "${name} ${prefix}\n")
endfunction()

include(../LibraryVersions.cmake)
find_package(nlohmann_json ${stridecheck_oldest_json} QUIET)
report(nlohmann_json nlohmann/json.hpp nlohmann_json::nlohmann_json)
find_package(CLI11 ${stridecheck_oldest_cli11} QUIET)
report(cli11 CLI/CLI.hpp CLI11::CLI11)
find_package(Catch2 ${stridecheck_oldest_catch2} QUIET)
report(catch2 catch2/catch_test_macros.hpp Catch2::Catch2)
find_package(GTest CONFIG QUIET)
report(gtest gtest/gtest.h GTest::gtest)

# RapidCheck has no version numbers, so a copy is judged by whether it compiles as C++20.
find_package(rapidcheck QUIET)
if(TARGET rapidcheck)
  set(CMAKE_TRY_COMPILE_TARGET_TYPE STATIC_LIBRARY)
  try_compile(rapidcheck_compiles SOURCE_FROM_CONTENT uses_rapidcheck.cpp [[
    #include <rapidcheck.h>
    int draw() { return rc::gen::exec([] { return *rc::gen::inRange(0, 9); })(rc::Random(1), 100).value(); }
  ]] LINK_LIBRARIES rapidcheck CXX_STANDARD 20)
  if(rapidcheck_compiles)
    report(rapidcheck rapidcheck.h rapidcheck)
  endif()
endif()
