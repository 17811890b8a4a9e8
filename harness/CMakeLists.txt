find_package(CLI11 ${stridecheck_oldest_cli11} REQUIRED PATHS ${stridecheck_bundle}/libraries)

# The catalogue of causes and the shipped known lists are compiled in, so the program needs no file beside it.
function(stridecheck_shipped_lists source causes)
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${causes} ${ARGN})
  file(READ ${causes} shipped_causes)
  set(shipped_entries "")
  foreach(list IN LISTS ARGN)
    cmake_path(GET list FILENAME name)
    file(READ ${list} text)
    string(APPEND shipped_entries "      {\"${name}\", R\"json(${text})json\"},\n")
  endforeach()
  configure_file(cli/shipped_lists.cpp.in ${source} @ONLY)
  set_source_files_properties(${source} PROPERTIES COMPILE_OPTIONS -Wno-overlength-strings)
endfunction()

file(GLOB known_lists CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/properties/known/*.json)
stridecheck_shipped_lists(${CMAKE_CURRENT_BINARY_DIR}/shipped_lists.cpp ${PROJECT_SOURCE_DIR}/properties/causes.json
  ${known_lists})

# Both editions of the program share these, which need no LibTorch. Only checks.cpp is on the path of a fast case.
add_library(driver_objects OBJECT bridge/checks.cpp bridge/host.cpp bridge/interpreter.cpp bridge/large_model.cpp
  bridge/operators.cpp bridge/parallel.cpp bridge/scripts.cpp cli/baseline.cpp cli/catalogue.cpp cli/export_command.cpp
  cli/info_commands.cpp cli/jobs.cpp cli/main.cpp cli/run_commands.cpp cli/self_test.cpp cli/shipped_catalogue.cpp
  ${CMAKE_CURRENT_BINARY_DIR}/shipped_lists.cpp)
target_include_directories(driver_objects PUBLIC ${CMAKE_CURRENT_SOURCE_DIR}/cli)
target_link_libraries(driver_objects PUBLIC own_settings stridecheck_compiled_core PRIVATE CLI11::CLI11)
target_compile_options(driver_objects PRIVATE -O0)
set_source_files_properties(bridge/checks.cpp PROPERTIES COMPILE_OPTIONS -O1)

# Reading the headers is most of a small file's compile time, so the files of a group are compiled as one.
set_target_properties(driver_objects PROPERTIES UNITY_BUILD ON UNITY_BUILD_MODE GROUP)
set_source_files_properties(bridge/large_model.cpp bridge/operators.cpp bridge/parallel.cpp PROPERTIES UNITY_GROUP suites)
set_source_files_properties(bridge/scripts.cpp cli/baseline.cpp cli/catalogue.cpp cli/export_command.cpp
  cli/info_commands.cpp cli/jobs.cpp cli/main.cpp cli/run_commands.cpp cli/self_test.cpp cli/shipped_catalogue.cpp
  PROPERTIES UNITY_GROUP commands)

# The program finds the Python worker from its own place, which is the same in the build tree as when installed.
set(STRIDECHECK_PYTHON python3 CACHE STRING "The Python for Python subjects, where python3 lacks what they need")
set(worker_home ${CMAKE_INSTALL_DATADIR}/stridecheck)
file(RELATIVE_PATH worker_folder /${CMAKE_INSTALL_BINDIR} /${worker_home}/stridecheck/worker)
file(RELATIVE_PATH bundled_python /${CMAKE_INSTALL_BINDIR} /lib/stridecheck/torch/bin/python)
if(STRIDECHECK_WHEEL)
  set(worker_folder ../worker)
endif()
set_property(SOURCE bridge/interpreter.cpp PROPERTY COMPILE_DEFINITIONS
  WORKER_FOLDER="${worker_folder}" BUNDLED_PYTHON="${bundled_python}" BUILD_PYTHON="${STRIDECHECK_PYTHON}")

add_executable(stridecheck_without_libtorch ${optimised_core} cli/without_libtorch.cpp)
target_link_libraries(stridecheck_without_libtorch PRIVATE driver_objects)
target_compile_options(stridecheck_without_libtorch PRIVATE -O0)

if(STRIDECHECK_WHEEL)
  # With its own C++ runtime the driver needs only glibc. Some systems install no static runtime with the compiler.
  include(CheckLinkerFlag)
  check_linker_flag(CXX "-static-libstdc++;-static-libgcc" has_static_runtime)
  if(has_static_runtime)
    target_link_options(stridecheck_without_libtorch PRIVATE -static-libstdc++ -static-libgcc)
  endif()
  set_target_properties(stridecheck_without_libtorch PROPERTIES OUTPUT_NAME stridecheck)
  install(TARGETS stridecheck_without_libtorch DESTINATION stridecheck/bin)
  return()
endif()

file(MAKE_DIRECTORY ${PROJECT_BINARY_DIR}/${worker_home})
file(CREATE_LINK ${CMAKE_CURRENT_SOURCE_DIR}/python/stridecheck ${PROJECT_BINARY_DIR}/${worker_home}/stridecheck SYMBOLIC)

# Ninja starts a library's files before a program's, so this slow file does not keep one core busy alone at the end.
add_library(subjects_in_cpp STATIC subjects/with_libtorch.cpp subjects/libtorch/checks.cpp subjects/nccl_raw/checks.cpp)
target_link_libraries(subjects_in_cpp PRIVATE own_torch stridecheck::compiled)
target_compile_options(subjects_in_cpp PRIVATE -O0)
set_target_properties(subjects_in_cpp PROPERTIES UNITY_BUILD ON)

add_executable(stridecheck ${optimised_library})
target_link_libraries(stridecheck PRIVATE driver_objects subjects_in_cpp own_torch large_cases)
if(TARGET stridecheck::cuda)
  # The copy that LibTorch loads goes first: a process holds only one.
  find_library(nccl_library libnccl.so.2 HINTS ${torch_folder}/../../nvidia/nccl/lib ${torch_folder} NO_CMAKE_PATH NO_CACHE)
  get_target_property(nccl_version stridecheck_nccl_headers STRIDECHECK_NCCL_VERSION)
  if(nccl_library AND nccl_version GREATER_EQUAL 22800)
    find_package(CUDAToolkit REQUIRED)
    target_link_libraries(subjects_in_cpp PRIVATE ${nccl_library} CUDA::cudart_static)
    target_compile_definitions(subjects_in_cpp PRIVATE STRIDECHECK_RAW_NCCL)
    set_target_properties(stridecheck PROPERTIES INSTALL_RPATH_USE_LINK_PATH ON)
  endif()
endif()
