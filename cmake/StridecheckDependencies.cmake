# Finds what stridecheck stands on. Used by the source tree and by the installed package.

find_package(Threads REQUIRED)
if(NOT TARGET nlohmann_json::nlohmann_json)
  find_package(nlohmann_json 3.11 REQUIRED)
endif()
if(NOT TARGET rapidcheck)
  find_package(rapidcheck REQUIRED)
endif()
if(NOT TARGET Catch2::Catch2)
  find_package(Catch2 3 QUIET)
endif()
include(${CMAKE_CURRENT_LIST_DIR}/StridecheckLibTorch.cmake)

# Defines stridecheck::catch2, ::torch and ::cuda, each only if its dependencies are here.
function(stridecheck_define_optional_targets include_dir)
  if(TARGET Catch2::Catch2 AND NOT TARGET stridecheck::catch2)
    add_library(stridecheck::catch2 INTERFACE IMPORTED GLOBAL)
    target_link_libraries(stridecheck::catch2 INTERFACE stridecheck::core Catch2::Catch2)
  endif()
  if(NOT TARGET stridecheck::torch)
    stridecheck_define_torch_targets(${include_dir})
  endif()
endfunction()
