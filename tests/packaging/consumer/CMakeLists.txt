# Someone else's project. It gets stridecheck from GIT_URL, from SUBDIRECTORY, or else as a package.
cmake_minimum_required(VERSION 3.25)
project(consumer LANGUAGES CXX)
enable_testing()

if(GIT_URL)
  include(FetchContent)
  FetchContent_Declare(stridecheck GIT_REPOSITORY ${GIT_URL} GIT_TAG main)
  FetchContent_MakeAvailable(stridecheck)
elseif(SUBDIRECTORY)
  add_subdirectory(${SUBDIRECTORY} stridecheck)
else()
  find_package(stridecheck 0.1 REQUIRED)
endif()

# Stricter than stridecheck's own, so its headers must not count as this project's.
add_compile_options(-Wall -Wextra -Wfloat-equal -Wswitch-enum -Wswitch-default -Werror)

add_executable(core_only core_only.cpp)
target_link_libraries(core_only PRIVATE stridecheck::core)
add_test(NAME core_only COMMAND core_only)

if(USES STREQUAL headers)
  add_executable(everything everything.cpp subject.cpp)
  target_link_libraries(everything PRIVATE stridecheck::torch stridecheck::catch2_main)
  add_test(NAME everything COMMAND everything)
elseif(USES STREQUAL compiled)
  add_executable(example example.cpp)
  target_link_libraries(example PRIVATE stridecheck::compiled stridecheck::catch2_main)
  add_test(NAME example COMMAND example)
endif()
