# shellcheck shell=bash
# Sourced by the other scripts. Finds or installs what the build needs, without root, and configures it.
#
#   STRIDECHECK_PYTHON     the Python whose PyTorch is tested (default: python3)
#   STRIDECHECK_TORCH_DIR  an unpacked LibTorch to test instead
#   STRIDECHECK_DEPS       a prefix that already holds Catch2, RapidCheck, nlohmann_json and CLI11 (default: the system's,
#                          and conda-forge's for those that it lacks)
#   STRIDECHECK_BUILD      the build folder (default: build)
#   STRIDECHECK_JOBS       compilers at once (default: one per core, and per 3 GiB of memory)

root=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
local_deps=$root/.deps
build=${STRIDECHECK_BUILD:-$root/build}
export CCACHE_DIR=${CCACHE_DIR:-$local_deps/ccache} CCACHE_SLOPPINESS=pch_defines,time_macros

say() { printf '\n== %s\n' "$*"; }

fail() {
  printf 'error: %s\n' "$*" >&2
  exit 2
}

find_conda() { command -v micromamba || command -v mamba || command -v conda; }

# holds PREFIX WORD...: whether the environment there was made from at least these packages.
holds() {
  local record=$1/.packages word
  [[ -f $record ]] || return 1
  for word in "${@:2}"; do
    [[ " $(<"$record") " == *" $word "* ]] || return 1
  done
}

# conda_environment NAME REMEDY PACKAGE...: makes .deps/NAME, unless it already holds these packages.
conda_environment() {
  local prefix=$local_deps/$1 remedy=$2 conda
  shift 2
  holds "$prefix" "$@" && return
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

# Prints `NAME PREFIX` for each C++ library that CMake finds. It prints nothing if CMake is missing or too old.
survey_libraries() {
  local folder
  folder=$(mktemp -d)
  if cmake -S "$root/cmake/survey" -B "$folder" >/dev/null 2>&1; then cat "$folder/survey.txt"; fi
  rm -rf "$folder"
}

# The libraries without which a script cannot go on. GoogleTest is not one, because only an example uses it.
needed_libraries=(catch2 rapidcheck nlohmann_json cli11)

# Sets `library_prefixes` to the places of the C++ libraries. It asks conda only for those that the system lacks.
find_libraries() {
  if [[ -n ${STRIDECHECK_DEPS:-} ]]; then
    [[ -d $STRIDECHECK_DEPS ]] || fail "STRIDECHECK_DEPS is $STRIDECHECK_DEPS, which is not a folder."
    command -v cmake >/dev/null || fail "cmake is missing. Install CMake 3.25 or newer."
    library_prefixes=("$(cd "$STRIDECHECK_DEPS" && pwd)")
    return
  fi

  local name prefix package missing=() conda_is_needed=false
  local -A found=()
  library_prefixes=()
  while read -r name prefix; do
    found[$name]=yes
    # Compilers search /usr by themselves, and naming it would upset the order of their own headers.
    [[ $prefix == /usr || " ${library_prefixes[*]} " == *" $prefix "* ]] || library_prefixes+=("$prefix")
  done < <(survey_libraries)

  for package in catch2=3 rapidcheck nlohmann_json=3 cli11=2 gtest; do
    name=${package%=*}
    [[ -z ${found[$name]:-} ]] || continue
    missing+=("$package")
    [[ " ${needed_libraries[*]} " != *" $name "* ]] || conda_is_needed=true
  done
  if $conda_is_needed; then
    conda_environment libraries "install them yourself, and name their prefix in CMAKE_PREFIX_PATH" \
      "${missing[@]}" cmake ninja ccache
    library_prefixes=("$local_deps/libraries" "${library_prefixes[@]}")
    PATH=$local_deps/libraries/bin:$PATH
  fi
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
  local prefix_path
  prefix_path=$(IFS=';' && echo "${library_prefixes[*]}")
  local options=(-DCMAKE_BUILD_TYPE=Release -DCMAKE_CXX_FLAGS_RELEASE=-O2 -DCMAKE_EXPORT_COMPILE_COMMANDS=ON
    "-DCMAKE_PREFIX_PATH=$prefix_path" "-DSTRIDECHECK_TORCH_DIR=$torch_dir")
  if [[ -x $local_deps/python/bin/python ]]; then torch_python=$local_deps/python/bin/python; fi
  options+=("-DSTRIDECHECK_PYTHON=$torch_python")
  if command -v ninja >/dev/null && [[ ! -f $build/CMakeCache.txt ]]; then options+=(-G Ninja); fi
  if command -v ccache >/dev/null; then
    options+=("-DCMAKE_CXX_COMPILER_LAUNCHER=$(command -v ccache)")
  fi
  cmake -S "$root" -B "$build" --log-level=WARNING "${options[@]}" "$@"
}

# Builds the full program and no tests, so it needs no Catch2.
build_program() {
  local needed_libraries=(rapidcheck nlohmann_json cli11)
  configure -DSTRIDECHECK_TESTS=OFF
  compile stridecheck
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

# Sets `tools`. The versions are pinned, because each release formats and warns differently.
find_clang_and_linters() {
  conda_environment tools "run ci/gpu, which needs none of them" \
    clang-tools=22 clang=22 clangxx=22 compiler-rt=22 ruff mypy shellcheck actionlint python=3.12
  # shellcheck disable=SC2034
  tools=$local_deps/tools/bin
}

# The tests build consumers with two more compilers, and start the program under Open MPI.
find_testbed() {
  find_clang_and_linters
  conda_environment testbed "run ci/gpu, which skips the tests that need them" gxx_impl_linux-64=13 openmpi=5
}

# Sets `library_flags`, `core_flags`, `torch_flags` and `link_flags`, to compile and link outside CMake.
# shellcheck disable=SC2034
find_include_flags() {
  local prefix
  find_libraries
  find_torch
  library_flags=()
  link_flags=()
  for prefix in "${library_prefixes[@]}"; do library_flags+=(-isystem "$prefix/include"); done
  for prefix in "${library_prefixes[@]}" "$torch_dir"; do link_flags+=("-L$prefix/lib" "-Wl,-rpath,$prefix/lib"); done
  core_flags=("-I$root/include" "${library_flags[@]}")
  torch_flags=("${core_flags[@]}" -isystem "$torch_dir/include" -isystem "$torch_dir/include/torch/csrc/api/include"
    -idirafter "$root/include/stridecheck/tensor/gloo_stand_in" -DUSE_DISTRIBUTED -DUSE_C10D_GLOO)
}

# Also sets `clang`, which uses the system's C and C++ libraries.
# shellcheck disable=SC2034
find_clang() {
  find_clang_and_linters
  find_include_flags
  clang=("$tools/clang++" --no-default-config -std=c++20 "--target=$("${CXX:-c++}" -dumpmachine)"
    "--gcc-install-dir=$(dirname "$("${CXX:-c++}" -print-libgcc-file-name)")")
}

# The engines and Transformers go in an environment of our own, which sees the tested PyTorch and leaves it untouched.
find_engines() {
  local prefix=$local_deps/python packages=(deepspeed==0.20.3 megatron-core==0.21.0 transformers==5.27.1 peft==0.22.0)
  packages+=(accelerate==1.16.0 lightning==2.6.6 numpy pytest)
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

# Sets `packaging_python`, which builds and inspects wheels. It has the build requirements of pyproject.toml.
find_packaging_tools() {
  local prefix=$local_deps/packaging packages=("scikit-build-core>=1.0" "py-rattler~=0.30.0" auditwheel)
  packaging_python=$prefix/bin/python
  holds "$prefix" "${packages[@]}" && return
  say "Installing ${packages[*]} in $prefix"
  python3 -m venv --clear "$prefix" || fail "python3 cannot make a virtual environment. Install its venv module."
  "$packaging_python" -m pip install --quiet --disable-pip-version-check "${packages[@]}" ||
    fail "pip could not install them. Check the network, and that python3 is 3.10 or newer."
  echo "${packages[*]}" >"$prefix/.packages"
}

# run_tests [CTEST OPTION...]: verbose, so that each skip is shown with its reason.
run_tests() {
  say "Testing"
  ctest --test-dir "$build" --verbose --no-tests=error --timeout 1500 "$@"
}
