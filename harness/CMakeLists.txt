find_package(CLI11 2.5 REQUIRED)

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

# Only the suite files and machine.cpp include LibTorch.
add_executable(stridecheck
  main.cpp run_commands.cpp info_commands.cpp catalogue.cpp machine.cpp collectives_suite.cpp training_suites.cpp
  ${CMAKE_CURRENT_BINARY_DIR}/shipped_lists.cpp)
target_include_directories(stridecheck PRIVATE ${CMAKE_CURRENT_SOURCE_DIR})
target_link_libraries(stridecheck PRIVATE own_torch CLI11::CLI11)
set_source_files_properties(training_suites.cpp PROPERTIES COMPILE_OPTIONS -O1)
set_source_files_properties(main.cpp run_commands.cpp info_commands.cpp catalogue.cpp machine.cpp PROPERTIES COMPILE_OPTIONS -O0)
set_source_files_properties(${CMAKE_CURRENT_BINARY_DIR}/shipped_lists.cpp PROPERTIES COMPILE_OPTIONS -Wno-overlength-strings)
install(TARGETS stridecheck)
