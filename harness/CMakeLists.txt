find_package(CLI11 2.5 REQUIRED PATHS ${stridecheck_bundle}/libraries)

# The shipped known lists are compiled in, so the program needs no file beside it.
file(GLOB known_lists CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/properties/known/*.json)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${known_lists})
set(shipped_entries "")
foreach(list IN LISTS known_lists)
  cmake_path(GET list FILENAME name)
  file(READ ${list} text)
  string(APPEND shipped_entries "      {\"${name}\", R\"json(${text})json\"},\n")
endforeach()
configure_file(shipped_lists.cpp.in shipped_lists.cpp @ONLY)

# Only the suite files, bridge/subjects.cpp, nccl_raw/entry.cpp and machine.cpp include LibTorch.
set(unhurried main.cpp run_commands.cpp info_commands.cpp export_command.cpp catalogue.cpp machine.cpp bridge/interpreter.cpp)
add_executable(stridecheck training_suites.cpp collectives_suite.cpp bridge/subjects.cpp nccl_raw/entry.cpp ${unhurried}
  ${CMAKE_CURRENT_BINARY_DIR}/shipped_lists.cpp)
target_include_directories(stridecheck PRIVATE ${CMAKE_CURRENT_SOURCE_DIR})
target_link_libraries(stridecheck PRIVATE own_torch large_cases CLI11::CLI11)
if(TARGET stridecheck::cuda)
  # The copy that LibTorch loads goes first: a process holds only one.
  find_library(nccl_library libnccl.so.2 HINTS ${torch_folder}/../../nvidia/nccl/lib ${torch_folder} NO_CMAKE_PATH NO_CACHE)
  get_target_property(nccl_version stridecheck_nccl_headers STRIDECHECK_NCCL_VERSION)
  if(nccl_library AND nccl_version GREATER_EQUAL 22800)
    find_package(CUDAToolkit REQUIRED)
    target_link_libraries(stridecheck PRIVATE ${nccl_library} CUDA::cudart_static)
    set_source_files_properties(nccl_raw/entry.cpp PROPERTIES COMPILE_DEFINITIONS STRIDECHECK_RAW_NCCL)
    set_target_properties(stridecheck PROPERTIES INSTALL_RPATH_USE_LINK_PATH ON)
  endif()
endif()
set_source_files_properties(training_suites.cpp bridge/subjects.cpp nccl_raw/entry.cpp PROPERTIES COMPILE_OPTIONS -O1)
set_source_files_properties(${unhurried} PROPERTIES COMPILE_OPTIONS -O0)
set_source_files_properties(${CMAKE_CURRENT_BINARY_DIR}/shipped_lists.cpp PROPERTIES COMPILE_OPTIONS -Wno-overlength-strings)

# The program finds the Python worker from its own place, which is the same in the build tree as when installed.
set(STRIDECHECK_PYTHON python3 CACHE STRING "The Python for Python subjects, where python3 lacks what they need")
set(worker_home ${CMAKE_INSTALL_DATADIR}/stridecheck)
file(RELATIVE_PATH worker_folder /${CMAKE_INSTALL_BINDIR} /${worker_home}/stridecheck/worker)
file(RELATIVE_PATH bundled_python /${CMAKE_INSTALL_BINDIR} /lib/stridecheck/torch/bin/python)
set_source_files_properties(bridge/interpreter.cpp PROPERTIES
  COMPILE_DEFINITIONS "WORKER_FOLDER=\"${worker_folder}\";BUNDLED_PYTHON=\"${bundled_python}\";BUILD_PYTHON=\"${STRIDECHECK_PYTHON}\"")
file(MAKE_DIRECTORY ${PROJECT_BINARY_DIR}/${worker_home})
file(CREATE_LINK ${CMAKE_CURRENT_SOURCE_DIR}/python/stridecheck ${PROJECT_BINARY_DIR}/${worker_home}/stridecheck SYMBOLIC)
