cmake_minimum_required(VERSION 3.25)

file(STRINGS include/stridecheck/version.hpp version_line REGEX "version = ")
string(REGEX MATCH "[0-9]+\\.[0-9]+\\.[0-9]+" stridecheck_version "${version_line}")
project(stridecheck VERSION ${stridecheck_version} LANGUAGES CXX)

option(STRIDECHECK_PROGRAM "Build the stridecheck program" ${PROJECT_IS_TOP_LEVEL})
option(STRIDECHECK_TESTS "Build stridecheck's own tests, suites and examples" ${PROJECT_IS_TOP_LEVEL})

include(GNUInstallDirs)
include(cmake/StridecheckDependencies.cmake)

add_library(stridecheck_core INTERFACE)
add_library(stridecheck::core ALIAS stridecheck_core)
set_target_properties(stridecheck_core PROPERTIES EXPORT_NAME core)
target_link_libraries(stridecheck_core INTERFACE nlohmann_json::nlohmann_json rapidcheck Threads::Threads)
target_compile_features(stridecheck_core INTERFACE cxx_std_20)
target_include_directories(stridecheck_core INTERFACE
  $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include> $<INSTALL_INTERFACE:${CMAKE_INSTALL_INCLUDEDIR}>)

# The rest depend on what is found where they are used, so the installed package defines them in the same way.
stridecheck_define_optional_targets(${PROJECT_SOURCE_DIR}/include ${PROJECT_SOURCE_DIR}/kernels)

include(CMakePackageConfigHelpers)
set(package_dir ${CMAKE_INSTALL_DATADIR}/cmake/stridecheck)
configure_package_config_file(cmake/stridecheckConfig.cmake.in stridecheckConfig.cmake
  INSTALL_DESTINATION ${package_dir} PATH_VARS CMAKE_INSTALL_INCLUDEDIR)
write_basic_package_version_file(stridecheckConfigVersion.cmake COMPATIBILITY AnyNewerVersion ARCH_INDEPENDENT)
install(DIRECTORY include/ kernels/ DESTINATION ${CMAKE_INSTALL_INCLUDEDIR})
install(TARGETS stridecheck_core EXPORT stridecheck)
install(EXPORT stridecheck NAMESPACE stridecheck:: FILE stridecheckTargets.cmake DESTINATION ${package_dir})
install(FILES ${PROJECT_BINARY_DIR}/stridecheckConfig.cmake ${PROJECT_BINARY_DIR}/stridecheckConfigVersion.cmake
  cmake/StridecheckDependencies.cmake cmake/StridecheckLibTorch.cmake DESTINATION ${package_dir})

if(STRIDECHECK_PROGRAM OR STRIDECHECK_TESTS)
  include(cmake/OwnTargets.cmake)
  add_subdirectory(harness)
endif()
if(STRIDECHECK_TESTS)
  enable_testing()
  add_subdirectory(tests)
  add_subdirectory(properties)
  add_subdirectory(examples)
endif()
