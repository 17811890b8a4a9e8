# Finds what stridecheck stands on. Used by the source tree and by the installed package.
# The consumer's own targets and packages come first, and `stridecheck_bundle` is the last place to look.

include(${CMAKE_CURRENT_LIST_DIR}/LibraryVersions.cmake)
find_package(Threads REQUIRED)
set(stridecheck_needed nlohmann_json::nlohmann_json)
if(NOT TARGET nlohmann_json::nlohmann_json)
  find_package(nlohmann_json ${stridecheck_oldest_json} QUIET PATHS ${stridecheck_bundle}/libraries)
endif()
# The wheel's driver has no user's generator or test in it.
if(NOT STRIDECHECK_WHEEL)
  list(APPEND stridecheck_needed rapidcheck)
  if(NOT TARGET rapidcheck)
    find_package(rapidcheck QUIET PATHS ${stridecheck_bundle}/libraries)
  endif()
  if(NOT TARGET Catch2::Catch2)
    find_package(Catch2 ${stridecheck_oldest_catch2} QUIET PATHS ${stridecheck_bundle}/libraries)
  endif()
endif()
foreach(stridecheck_library IN LISTS stridecheck_needed)
  if(NOT TARGET ${stridecheck_library})
    message(FATAL_ERROR "stridecheck needs ${stridecheck_library}. Install RapidCheck and nlohmann_json "
      "${stridecheck_oldest_json} (Debian, conda-forge and vcpkg have both) and add their prefix to CMAKE_PREFIX_PATH, "
      "or fetch them before stridecheck.")
  endif()
endforeach()

# conda-forge's RapidCheck and Catch2 need the libstdc++ that lies beside them, which may be newer than the compiler's.
function(stridecheck_link_libstdcxx_beside library target)
  if(NOT TARGET ${library})
    return()
  endif()
  get_target_property(is_imported ${library} IMPORTED)
  if(is_imported)
    get_target_property(file ${library} LOCATION)
    cmake_path(GET file PARENT_PATH folder)
    if(EXISTS ${folder}/libstdc++.so)
      target_link_directories(${target} INTERFACE ${folder})
    endif()
  endif()
endfunction()

if(NOT TARGET stridecheck_libraries)
  add_library(stridecheck_libraries INTERFACE IMPORTED GLOBAL)
  target_link_libraries(stridecheck_libraries INTERFACE ${stridecheck_needed} Threads::Threads)
  stridecheck_link_libstdcxx_beside(rapidcheck stridecheck_libraries)
endif()
include(${CMAKE_CURRENT_LIST_DIR}/StridecheckLibTorch.cmake)

# Defines stridecheck::kernels, and those of ::catch2, ::catch2_main, ::torch, ::cuda and ::compiled whose dependencies
# are here.
function(stridecheck_define_optional_targets include_dir kernels_dir)
  if(NOT TARGET stridecheck::kernels)
    add_library(stridecheck::kernels INTERFACE IMPORTED GLOBAL)
    target_include_directories(stridecheck::kernels INTERFACE ${kernels_dir})
    target_link_libraries(stridecheck::kernels INTERFACE stridecheck::core)
    # The kernels call the same constexpr hash as the CPU.
    target_compile_options(stridecheck::kernels INTERFACE $<$<COMPILE_LANG_AND_ID:CUDA,NVIDIA>:--expt-relaxed-constexpr>)
    # An older CMake, such as Debian 12's, does not know nvcc's flag for C++20 and leaves it out without a word.
    if(CMAKE_VERSION VERSION_LESS 3.25.2)
      target_compile_options(stridecheck::kernels INTERFACE $<$<COMPILE_LANG_AND_ID:CUDA,NVIDIA>:-std=c++20>)
    else()
      target_compile_features(stridecheck::kernels INTERFACE cuda_std_20)
    endif()
  endif()
  if(TARGET Catch2::Catch2 AND NOT TARGET stridecheck::catch2)
    add_library(stridecheck::catch2 INTERFACE IMPORTED GLOBAL)
    target_link_libraries(stridecheck::catch2 INTERFACE stridecheck::core Catch2::Catch2)
    stridecheck_link_libstdcxx_beside(Catch2::Catch2 stridecheck::catch2)
    # Under add_subdirectory a consumer cannot see the Catch2 targets that were found here.
    add_library(stridecheck::catch2_main INTERFACE IMPORTED GLOBAL)
    target_link_libraries(stridecheck::catch2_main INTERFACE stridecheck::catch2 Catch2::Catch2WithMain)
  endif()
  if(NOT TARGET stridecheck::torch)
    stridecheck_define_torch_targets(${include_dir})
  endif()
  stridecheck_define_compiled_targets(${include_dir})
endfunction()

# A library that is built only if something links it, and is no part of a consumer's compile_commands.json.
function(stridecheck_add_library_on_demand name)
  add_library(${name} STATIC EXCLUDE_FROM_ALL ${ARGN})
  set_target_properties(${name} PROPERTIES EXPORT_COMPILE_COMMANDS OFF)
endfunction()

# Defines stridecheck::compiled, which builds the headers' entry points once. Its core is the part without LibTorch.
function(stridecheck_define_compiled_targets include_dir)
  set(sources ${include_dir}/stridecheck/compiled)
  if(NOT TARGET stridecheck_compiled_core)
    stridecheck_add_library_on_demand(stridecheck_compiled_core ${sources}/run.cpp ${sources}/cases.cpp)
    target_compile_definitions(stridecheck_compiled_core PUBLIC STRIDECHECK_COMPILED)
    target_link_libraries(stridecheck_compiled_core PUBLIC stridecheck::core)
  endif()
  if(TARGET stridecheck::torch AND NOT TARGET stridecheck_compiled)
    stridecheck_add_library_on_demand(stridecheck_compiled ${sources}/libtorch.cpp)
    add_library(stridecheck::compiled ALIAS stridecheck_compiled)
    target_link_libraries(stridecheck_compiled PUBLIC stridecheck_compiled_core
      $<IF:$<TARGET_EXISTS:stridecheck::cuda>,stridecheck::cuda,stridecheck::torch>)
  endif()
endfunction()
