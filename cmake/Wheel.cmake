# Prepares a build for pip, in which nobody has run a set-up script. pyproject.toml turns it on.
# The wheel's driver needs two libraries, both of headers alone. Those that the system lacks go in the build folder.

if(NOT CMAKE_SYSTEM_NAME STREQUAL Linux)
  message(FATAL_ERROR "stridecheck runs on Linux only, and this is ${CMAKE_SYSTEM_NAME}.")
endif()
if(SKBUILD_STATE STREQUAL editable)
  message(FATAL_ERROR "stridecheck has no editable install, because its driver runs the Python that lies beside it. "
    "Install it without -e. To work on the source, run ci/quickstart: build/bin/stridecheck runs the checkout's Python.")
endif()

try_compile(compiles_cpp20 SOURCE_FROM_CONTENT cpp20.cpp [[
  #include <bit>
  enum class Level { low };
  using enum Level;
  int main() { return std::bit_cast<int>(0.0f); }
]] CXX_STANDARD 20 NO_CACHE)
if(NOT compiles_cpp20)
  message(FATAL_ERROR "${CMAKE_CXX_COMPILER} cannot compile C++20. Install g++ 12 or newer and name it in CXX, "
    "or install a released wheel, which needs no compiler.")
endif()

list(PREPEND CMAKE_PREFIX_PATH $ENV{STRIDECHECK_DEPS})
include(${CMAKE_CURRENT_LIST_DIR}/LibraryVersions.cmake)
set(fetched ${PROJECT_BINARY_DIR}/fetched)
find_package(nlohmann_json ${stridecheck_oldest_json} QUIET PATHS ${stridecheck_bundle}/libraries ${fetched}/libraries)
find_package(CLI11 ${stridecheck_oldest_cli11} QUIET PATHS ${stridecheck_bundle}/libraries ${fetched}/libraries)

set(missing "")
if(NOT nlohmann_json_FOUND)
  list(APPEND missing nlohmann_json=3)
endif()
if(NOT CLI11_FOUND)
  list(APPEND missing cli11=2)
endif()
if(NOT missing)
  return()
endif()

list(JOIN missing " and " missing_names)
message(STATUS "stridecheck: fetching ${missing_names} from conda-forge")
find_package(Python REQUIRED COMPONENTS Interpreter)
file(REMOVE_RECURSE ${fetched})
execute_process(COMMAND ${Python_EXECUTABLE} ${CMAKE_CURRENT_LIST_DIR}/fetch_libraries.py ${fetched}/libraries ${missing}
  RESULT_VARIABLE fetch_failed OUTPUT_VARIABLE cause ERROR_VARIABLE cause ERROR_STRIP_TRAILING_WHITESPACE)
if(fetch_failed)
  message(FATAL_ERROR "stridecheck needs ${missing_names}, which this system lacks and which could not be fetched:\n"
    " ${cause}\n"
    "Install them with `apt install nlohmann-json3-dev libcli11-dev` or `dnf install json-devel cli11-devel`, "
    "or set STRIDECHECK_DEPS to a prefix that has them.")
endif()
set(stridecheck_bundle ${fetched})
