# shellcheck shell=bash
# Sourced by the other scripts. Finds or installs what the build needs, without root, and configures it.
#
#   STRIDECHECK_PYTHON     the Python whose PyTorch is tested (default: python3)
#   STRIDECHECK_TORCH_DIR  an unpacked LibTorch to test instead
#   STRIDECHECK_DEPS       a prefix that already holds Catch2, RapidCheck, nlohmann_json and CLI11
#   STRIDECHECK_BUILD      the build folder (default: build)
#   STRIDECHECK_JOBS       compilers at once (default: one per core, and per 3 GiB of memory)

root=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
local_deps=$root/.deps
build=${STRIDECHECK_BUILD:-$root/build}

say() { printf '\n== %s\n' "$*"; }

fail() {
  printf 'error: %s\n' "$*" >&2
  exit 2
}

find_conda() { command -v micromamba || command -v mamba || command -v conda; }

# conda_environment NAME REMEDY PACKAGE...: makes .deps/NAME, unless it already holds these packages.
conda_environment() {
  local prefix=$local_deps/$1 remedy=$2 conda
  shift 2
  [[ -f $prefix/.packages && $(<"$prefix/.packages") == "$*" ]] && return
  conda=$(find_conda) || fail "missing: $*. Put micromamba, mamba or conda on PATH to have them installed" \
    "in $local_deps, or $remedy."
  say "Installing $* in $prefix"
  rm -rf "$prefix"
  "$conda" create --yes --quiet --prefix "$prefix" --override-channels --channel conda-forge "$@" >/dev/null ||
    fail "$conda could not install them. Check the network, or $remedy."
  echo "$*" >"$prefix/.packages"
}

find_compiler() {
  local compiler=${CXX:-c++}
  "$compiler" -std=c++20 -fsyntax-only -x c++ - <<<'#include <bit>
enum class E { e }; using enum E; auto x = std::bit_cast<int>(1.0f);' 2>/dev/null ||
    fail "$compiler is missing or cannot compile C++20. Install g++ 12 or newer, or set CXX."
}

find_libraries() {
  if [[ -n ${STRIDECHECK_DEPS:-} ]]; then
    [[ -d $STRIDECHECK_DEPS ]] || fail "STRIDECHECK_DEPS is $STRIDECHECK_DEPS, which is not a folder."
    libraries=$(cd "$STRIDECHECK_DEPS" && pwd)
  else
    conda_environment libraries "install them yourself and set STRIDECHECK_DEPS to their prefix" \
      catch2=3 rapidcheck nlohmann_json=3 cli11=2 gtest cmake ninja ccache
    libraries=$local_deps/libraries
    PATH=$libraries/bin:$PATH
  fi
  command -v cmake >/dev/null || fail "cmake is missing. Install CMake 3.25 or newer."
}

# The user's own PyTorch comes first, since that is the one they want tested.
find_torch() {
  local python=${STRIDECHECK_PYTHON:-python3} remedy="install PyTorch 2.11 or newer for python3"
  local locate='import importlib.util as u; print(u.find_spec("torch").submodule_search_locations[0])'
  torch_dir=${STRIDECHECK_TORCH_DIR:-$("$python" -c "$locate" 2>/dev/null || true)}
  if [[ -z $torch_dir ]]; then
    [[ -z ${STRIDECHECK_PYTHON:-} ]] || fail "$python has no PyTorch. Install it there, or unset STRIDECHECK_PYTHON."
    conda_environment torch "$remedy" pytorch-cpu=2.13 python=3.12
    torch_dir=$local_deps/torch
    python=$torch_dir/bin/python
  fi
  torch_python=$(command -v "$python" || true)
  local header=$torch_dir/include/torch/headeronly/version.h version
  [[ -f $header ]] || fail "$torch_dir lacks the headers of PyTorch 2.11 or newer. Set STRIDECHECK_PYTHON to a Python that has one."
  version=$(awk '/define TORCH_VERSION_M/ { printf "%s%s", dot, $3; dot = "." }' "$header")
  [[ $(printf '%s\n' 2.11 "$version" | sort -V | head -n 1) == 2.11 ]] ||
    fail "PyTorch $version in $torch_dir is too old. Set STRIDECHECK_PYTHON to a Python with 2.11 or newer."
  [[ $version =~ ^2\.(11|13|16)$ ]] || echo "note: stridecheck is tested with PyTorch 2.11, 2.13 and 2.16, not $version"
  say "Testing PyTorch $version in $torch_dir"
}

# configure [CMAKE OPTION...]
configure() {
  find_compiler
  find_torch
  find_libraries
  local options=(-DCMAKE_BUILD_TYPE=Release -DCMAKE_CXX_FLAGS_RELEASE=-O2 -DCMAKE_EXPORT_COMPILE_COMMANDS=ON
    "-DCMAKE_PREFIX_PATH=$libraries" "-DSTRIDECHECK_TORCH_DIR=$torch_dir")
  if [[ -x $local_deps/python/bin/python ]]; then torch_python=$local_deps/python/bin/python; fi
  options+=("-DSTRIDECHECK_PYTHON=$torch_python")
  if command -v ninja >/dev/null && [[ ! -f $build/CMakeCache.txt ]]; then options+=(-G Ninja); fi
  if command -v ccache >/dev/null; then
    options+=("-DCMAKE_CXX_COMPILER_LAUNCHER=$(command -v ccache)")
    export CCACHE_DIR=${CCACHE_DIR:-$local_deps/ccache} CCACHE_SLOPPINESS=pch_defines,time_macros
  fi
  cmake -S "$root" -B "$build" --log-level=WARNING "${options[@]}" "$@"
}

job_count() {
  local by_memory
  by_memory=$(awk '/MemAvailable/ { print int($2 / 3145728) }' /proc/meminfo)
  echo "${STRIDECHECK_JOBS:-$((by_memory < 1 ? 1 : by_memory < $(nproc) ? by_memory : $(nproc)))}"
}

# compile [TARGET]
compile() {
  say "Building"
  cmake --build "$build" --parallel "$(job_count)" --target "${1:-all}"
}

# The versions are pinned, since each release formats and warns differently.
find_test_tools() {
  conda_environment tools "run ci/gpu, which needs only pytest and lints nothing" \
    clang-tools=22 clang=22 clangxx=22 compiler-rt=22 ruff mypy shellcheck actionlint python=3.12
  conda_environment testbed "run ci/gpu, which skips the tests that need them" gxx_impl_linux-64=13 openmpi=5
  # shellcheck disable=SC2034
  tools=$local_deps/tools/bin
}

# Sets `core_flags` and `torch_flags`, to compile outside CMake.
# shellcheck disable=SC2034
find_include_flags() {
  find_libraries
  find_torch
  core_flags=("-I$root/include" -isystem "$libraries/include")
  torch_flags=("${core_flags[@]}" -isystem "$torch_dir/include" -isystem "$torch_dir/include/torch/csrc/api/include"
    -idirafter "$root/include/stridecheck/tensor/gloo_stand_in" -DUSE_DISTRIBUTED -DUSE_C10D_GLOO)
}

# Also sets `clang`, which uses the system's C and C++ libraries.
# shellcheck disable=SC2034
find_clang() {
  find_test_tools
  find_include_flags
  clang=("$tools/clang++" --no-default-config -std=c++20 "--target=$("${CXX:-c++}" -dumpmachine)"
    "--gcc-install-dir=$(dirname "$("${CXX:-c++}" -print-libgcc-file-name)")")
}

# DeepSpeed and Transformers go in an environment of our own, which sees the tested PyTorch and leaves it untouched.
find_engines() {
  local prefix=$local_deps/python packages=(deepspeed==0.20.3 transformers==5.27.1 numpy pytest)
  find_torch
  [[ -f $prefix/.packages && $(<"$prefix/.packages") == "$torch_python ${packages[*]}" ]] && return
  say "Installing ${packages[*]} in $prefix"
  "$torch_python" -m venv --clear "$prefix" || fail "$torch_python cannot make a virtual environment. Install its venv module."
  "$torch_python" -c 'import importlib.util as u; print("import site; site.addsitedir(%r)" % (u.find_spec("torch").submodule_search_locations[0] + "/.."))' \
    >"$("$prefix/bin/python" -c 'import sysconfig; print(sysconfig.get_path("purelib"))')/tested_torch.pth"
  DS_ACCELERATOR=cpu "$prefix/bin/python" -m pip install --quiet --disable-pip-version-check "${packages[@]}" ||
    fail "pip could not install them. Check the network."
  echo "$torch_python ${packages[*]}" >"$prefix/.packages"
}

# run_tests [CTEST OPTION...]: verbose, so that each skip is shown with its reason.
run_tests() {
  say "Testing"
  ctest --test-dir "$build" --verbose --no-tests=error --timeout 900 "$@"
}
