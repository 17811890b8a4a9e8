# LibTorch's own CMake package enables the CUDA language, changes global flags and needs more packages.
# Its headers and three libraries are all that stridecheck needs, so they are found directly.

set(STRIDECHECK_TORCH_DIR "" CACHE PATH
  "A folder with LibTorch's include/ and lib/. Default: that of find_package(Torch), or of python3's torch.")

function(stridecheck_locate_torch result)
  set(folder "${STRIDECHECK_TORCH_DIR}")
  if(NOT folder)
    set(folder "${TORCH_INSTALL_PREFIX}")
  endif()
  if(NOT folder)
    execute_process(
      COMMAND python3 -c "import importlib.util as u; print(u.find_spec('torch').submodule_search_locations[0])"
      OUTPUT_VARIABLE folder OUTPUT_STRIP_TRAILING_WHITESPACE ERROR_QUIET)
  endif()
  find_library(library torch_cpu HINTS "${folder}/lib" PATHS "${stridecheck_bundle}/torch/lib" NO_CACHE)
  if(STRIDECHECK_TORCH_DIR AND NOT EXISTS "${folder}/lib/libtorch_cpu.so")
    message(FATAL_ERROR "STRIDECHECK_TORCH_DIR is ${folder}, which has no lib/libtorch_cpu.so. "
      "Set it to an unpacked LibTorch, or to the folder of Python's torch package.")
  endif()
  if(library)
    # conda's package only links to the real files, which lie beside their dependencies.
    file(REAL_PATH "${library}" library)
    cmake_path(GET library PARENT_PATH folder)
    cmake_path(GET folder PARENT_PATH folder)
    set(${result} "${folder}" PARENT_SCOPE)
  endif()
endfunction()

# The headers of CUDA and NCCL. They are enough to compile the NCCL code, even against a CPU LibTorch.
function(stridecheck_define_nccl_headers torch_dir)
  find_package(CUDAToolkit QUIET)
  # ProcessGroupNCCL's members depend on NCCL's version, so the copy that came with PyTorch goes first.
  find_path(nccl_dir nccl.h HINTS "${torch_dir}/../nvidia/nccl/include" "${torch_dir}/include"
    ${CUDAToolkit_INCLUDE_DIRS} NO_CMAKE_PATH NO_CACHE)
  if(NOT CUDAToolkit_FOUND OR NOT nccl_dir)
    return()
  endif()
  add_library(stridecheck_nccl_headers INTERFACE IMPORTED GLOBAL)
  target_include_directories(stridecheck_nccl_headers INTERFACE "${nccl_dir}" ${CUDAToolkit_INCLUDE_DIRS})
  target_compile_definitions(stridecheck_nccl_headers INTERFACE USE_C10D_NCCL STRIDECHECK_WITH_NCCL)
  file(STRINGS "${nccl_dir}/nccl.h" version REGEX "define NCCL_VERSION_CODE")
  string(REGEX MATCH "[0-9]+" version "${version}")
  set_target_properties(stridecheck_nccl_headers PROPERTIES STRIDECHECK_NCCL_VERSION "${version}")
  if(NOT EXISTS "${torch_dir}/include/c10/cuda/impl/cuda_cmake_macros.h")
    target_compile_definitions(stridecheck_nccl_headers INTERFACE C10_CUDA_NO_CMAKE_CONFIGURE_FILE)
  endif()
endfunction()

function(stridecheck_define_torch_targets include_dir)
  stridecheck_locate_torch(torch_dir)
  if(NOT torch_dir)
    return()
  endif()
  message(STATUS "stridecheck: LibTorch in ${torch_dir}")
  set(lib "${torch_dir}/lib")

  add_library(stridecheck::torch INTERFACE IMPORTED GLOBAL)
  target_include_directories(stridecheck::torch INTERFACE
    "${torch_dir}/include" "${torch_dir}/include/torch/csrc/api/include")
  target_compile_definitions(stridecheck::torch INTERFACE USE_DISTRIBUTED USE_C10D_GLOO)
  # The folder also holds the libstdc++ that a conda LibTorch needs, which may be newer than the compiler's.
  target_link_directories(stridecheck::torch INTERFACE "${lib}")
  target_link_libraries(stridecheck::torch INTERFACE stridecheck::core "${lib}/libtorch_cpu.so" "${lib}/libc10.so")
  find_path(gloo_dir gloo/rendezvous/store.h HINTS "${torch_dir}/include" NO_CACHE)
  if(NOT gloo_dir)
    set(gloo_dir "${include_dir}/stridecheck/tensor/gloo_stand_in")
  endif()
  target_include_directories(stridecheck::torch INTERFACE "${gloo_dir}")

  if(EXISTS "${lib}/libtorch_cuda.so" OR STRIDECHECK_TESTS)
    stridecheck_define_nccl_headers("${torch_dir}")
  endif()
  if(TARGET stridecheck_nccl_headers AND EXISTS "${lib}/libtorch_cuda.so")
    add_library(stridecheck::cuda INTERFACE IMPORTED GLOBAL)
    target_link_libraries(stridecheck::cuda INTERFACE
      stridecheck::torch stridecheck_nccl_headers "${lib}/libtorch_cuda.so" "${lib}/libc10_cuda.so")
  endif()
endfunction()
