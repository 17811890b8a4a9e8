# The installed package and the CPack archive. Neither may need the checkout.

include(GNUInstallDirs)
include(CMakePackageConfigHelpers)

set(package_dir ${CMAKE_INSTALL_DATADIR}/cmake/stridecheck)
set(bundle_dir lib/stridecheck)
configure_package_config_file(cmake/stridecheckConfig.cmake.in stridecheckConfig.cmake
  INSTALL_DESTINATION ${package_dir} PATH_VARS CMAKE_INSTALL_INCLUDEDIR bundle_dir)
write_basic_package_version_file(stridecheckConfigVersion.cmake COMPATIBILITY AnyNewerVersion ARCH_INDEPENDENT)
install(DIRECTORY include/ kernels/ DESTINATION ${CMAKE_INSTALL_INCLUDEDIR})
install(TARGETS stridecheck_core EXPORT stridecheck INCLUDES DESTINATION ${CMAKE_INSTALL_INCLUDEDIR})
install(EXPORT stridecheck NAMESPACE stridecheck:: FILE stridecheckTargets.cmake DESTINATION ${package_dir})
install(FILES ${PROJECT_BINARY_DIR}/stridecheckConfig.cmake ${PROJECT_BINARY_DIR}/stridecheckConfigVersion.cmake
  cmake/LibraryVersions.cmake cmake/StridecheckDependencies.cmake cmake/StridecheckLibTorch.cmake
  DESTINATION ${package_dir})
install(FILES LICENSE DESTINATION ${CMAKE_INSTALL_DOCDIR})

# What the scripts put in .deps goes with the checkout, so the package gets its own.
set(uses_bundle OFF)
foreach(package rapidcheck nlohmann_json Catch2)
  cmake_path(IS_PREFIX stridecheck_bundle "${${package}_DIR}" is_bundled)
  if(is_bundled)
    set(uses_bundle ON)
  endif()
endforeach()
if(uses_bundle)
  file(STRINGS cmake/bundled-files.txt patterns)
  list(APPEND patterns lib/libstdc++.so* lib/libgcc_s.so.1)
  foreach(pattern IN LISTS patterns)
    cmake_path(GET pattern PARENT_PATH parent)
    file(GLOB paths ${stridecheck_bundle}/libraries/${pattern})
    foreach(path IN LISTS paths)
      if(IS_DIRECTORY ${path})
        install(DIRECTORY ${path} DESTINATION ${bundle_dir}/libraries/${parent})
      else()
        install(FILES ${path} DESTINATION ${bundle_dir}/libraries/${parent})
      endif()
    endforeach()
  endforeach()
endif()

if(TARGET stridecheck)
  install(TARGETS stridecheck)
  install(DIRECTORY harness/python/stridecheck DESTINATION ${CMAKE_INSTALL_DATADIR}/stridecheck
    PATTERN __pycache__ EXCLUDE)
  file(RELATIVE_PATH from_program /${CMAKE_INSTALL_BINDIR} /${bundle_dir})
  set(library_folders $ORIGIN/${from_program}/libraries/lib $ORIGIN/${from_program}/torch/lib)
  get_target_property(libstdcxx_folder stridecheck_libraries INTERFACE_LINK_DIRECTORIES)
  if(libstdcxx_folder)
    list(APPEND library_folders ${libstdcxx_folder})
  endif()
  set_target_properties(stridecheck PROPERTIES INSTALL_RPATH "${library_folders};${torch_folder}")
  if(torch_folder STREQUAL ${stridecheck_bundle}/torch/lib)
    # Over a gigabyte with its Python, so it is linked where it can be, and left out of the archive.
    install(CODE "
      set(copy \"\$ENV{DESTDIR}\${CMAKE_INSTALL_PREFIX}/${bundle_dir}/torch\")
      message(STATUS \"Installing: \${copy}\")
      file(MAKE_DIRECTORY \"\${copy}\")
      execute_process(COMMAND sh -c [[rm -rf \"$2\"; cp -al \"$1\" \"$2\" 2>/dev/null || { rm -rf \"$2\"; cp -a \"$1\" \"$2\"; }]]
        - [[${stridecheck_bundle}/torch]] \"\${copy}\" COMMAND_ERROR_IS_FATAL ANY)"
      COMPONENT pytorch)
  endif()
endif()

if(PROJECT_IS_TOP_LEVEL)
  set(CPACK_GENERATOR TGZ)
  set(CPACK_INSTALL_CMAKE_PROJECTS "${PROJECT_BINARY_DIR};stridecheck;Unspecified;/")
  set(CPACK_SOURCE_IGNORE_FILES "/[.]git/" "/[.]deps/" "/build[^/]*/" "/dist/" "/stridecheck-out/" "_cache/")
  set(CPACK_STRIP_FILES ON)
  include(CPack)
endif()
