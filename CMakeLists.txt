cmake_minimum_required(VERSION 3.25)

file(STRINGS include/stridecheck/version.hpp version_line REGEX "version = ")
string(REGEX MATCH "[0-9]+\\.[0-9]+\\.[0-9]+" stridecheck_version "${version_line}")
project(stridecheck VERSION ${stridecheck_version} LANGUAGES CXX)

option(STRIDECHECK_PROGRAM "Build the stridecheck program" ${PROJECT_IS_TOP_LEVEL})
option(STRIDECHECK_TESTS "Build stridecheck's own tests, suites and examples" ${PROJECT_IS_TOP_LEVEL})
option(STRIDECHECK_INSTALL "Add stridecheck to what is installed and packaged" ${PROJECT_IS_TOP_LEVEL})
option(STRIDECHECK_WHEEL "Build the Python package's driver and nothing else. pip sets it." OFF)

# The scripts in ci/ install here what the system lacks.
set(stridecheck_bundle ${PROJECT_SOURCE_DIR}/.deps)
if(STRIDECHECK_WHEEL)
  include(cmake/Wheel.cmake)
endif()
include(cmake/StridecheckDependencies.cmake)

add_library(stridecheck_core INTERFACE)
add_library(stridecheck::core ALIAS stridecheck_core)
set_target_properties(stridecheck_core PROPERTIES EXPORT_NAME core)
if(NOT PROJECT_IS_TOP_LEVEL)
  # A consumer's warning flags are for its own code.
  set_target_properties(stridecheck_core PROPERTIES SYSTEM ON)
endif()
# A crash's signature comes from dladdr, which is in a library of its own before glibc 2.34.
target_link_libraries(stridecheck_core INTERFACE stridecheck_libraries ${CMAKE_DL_LIBS})
target_compile_features(stridecheck_core INTERFACE cxx_std_20)
target_include_directories(stridecheck_core INTERFACE $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>)

if(STRIDECHECK_WHEEL)
  stridecheck_define_compiled_targets(${PROJECT_SOURCE_DIR}/include)
  include(cmake/OwnSettings.cmake)
  add_subdirectory(harness)
  return()
endif()

# The rest depend on what is found where they are used, so the installed package defines them in the same way.
stridecheck_define_optional_targets(${PROJECT_SOURCE_DIR}/include ${PROJECT_SOURCE_DIR}/kernels)

if(STRIDECHECK_PROGRAM OR STRIDECHECK_TESTS)
  include(cmake/OwnSettings.cmake)
  include(cmake/OwnTargets.cmake)
  add_subdirectory(harness)
endif()
if(STRIDECHECK_TESTS)
  enable_testing()
  add_subdirectory(tests)
  add_subdirectory(properties)
  add_subdirectory(examples)
endif()
if(STRIDECHECK_INSTALL)
  include(cmake/Install.cmake)
endif()
