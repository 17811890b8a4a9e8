# Compiler settings for stridecheck's own program, tests and examples. None reaches a consumer.

include(GNUInstallDirs)

option(STRIDECHECK_WERROR "Treat warnings in stridecheck's own code as errors" OFF)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)

add_library(own_settings INTERFACE)
target_compile_options(own_settings INTERFACE
  "$<$<COMPILE_LANGUAGE:CXX>:-Wall;-Wextra;-Wpedantic;-Wshadow;-Wconversion;$<$<BOOL:${STRIDECHECK_WERROR}>:-Werror>>")

foreach(library stridecheck_compiled_core stridecheck_compiled)
  if(TARGET ${library})
    target_link_libraries(${library} PRIVATE own_settings)
    # A case spends its time in LibTorch and in system calls, so -O2 would only make the build longer.
    target_compile_options(${library} PRIVATE -O1)
    set_target_properties(${library} PROPERTIES
      CXX_EXTENSIONS OFF CXX_SCAN_FOR_MODULES OFF EXPORT_COMPILE_COMMANDS "${CMAKE_EXPORT_COMPILE_COMMANDS}")
  endif()
endforeach()

# The linker keeps the first copy of an inline function, so a program that runs many cases lists these objects first.
set(optimised_core $<TARGET_OBJECTS:stridecheck_compiled_core>)
set(optimised_library ${optimised_core} $<TARGET_OBJECTS:stridecheck_compiled>)
