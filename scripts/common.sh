# Sourced by the scripts beside it. Everything here writes to stderr, so that stdout is the program's own.

root=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)

# Installs those of the named Debian packages that are missing. Fails where it cannot.
install_packages() {
  command -v dpkg-query >/dev/null && command -v apt-get >/dev/null || return 1
  local package missing=() sudo=()
  for package in "$@"; do
    dpkg-query -W -f '${Status}' "$package" 2>/dev/null | grep -q 'ok installed' || missing+=("$package")
  done
  [ ${#missing[@]} -gt 0 ] || return 0
  if [ "$(id -u)" != 0 ]; then
    command -v sudo >/dev/null || return 1
    sudo=(sudo)
  fi
  echo "Installing ${missing[*]}" >&2
  "${sudo[@]}" apt-get update -qq >&2 || true  # one stale source need not stop the rest
  "${sudo[@]}" env DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends "${missing[@]}" >&2
}

# Without apt, CMake fetches the libraries itself, and only the tools have to be there.
install_build_tools() {
  install_packages g++ cmake ninja-build ccache git zlib1g-dev libminizip-dev libeigen3-dev libspdlog-dev \
    nlohmann-json3-dev "$@" && return
  local tool
  for tool in "${CXX:-c++}" cmake ninja; do
    command -v "$tool" >/dev/null || { echo "$0: $tool is missing, and cannot be installed with apt here" >&2; exit 1; }
  done
}

# Installs those pinned Python packages into $python_tools, unless that was done before.
python_tools=$root/build/python-tools
install_python_tools() {
  if [ ! -x "$python_tools/bin/pip" ]; then
    python3 -m venv "$python_tools" >&2 || { install_packages python3-venv && python3 -m venv "$python_tools"; } || return 1
  fi
  grep -qsxF "$*" "$python_tools/installed" && return
  "$python_tools/bin/pip" install --quiet --disable-pip-version-check "$@" >&2 && echo "$*" >>"$python_tools/installed"
}

# configure PRESET [CMAKE OPTION...]. SPOOL_CMAKE_FLAGS adds more options.
configure() {
  local launcher=()
  export CCACHE_SLOPPINESS=pch_defines,time_macros  # else it caches nothing that uses a precompiled header
  if command -v ccache >/dev/null; then launcher=(-DCMAKE_{CXX,CUDA}_COMPILER_LAUNCHER=ccache); fi
  # shellcheck disable=SC2086  # the flags are a list of words
  cmake -S "$root" --preset "$@" ${launcher[@]+"${launcher[@]}"} ${SPOOL_CMAKE_FLAGS:-} >&2
}

# Ninja's default is two more jobs than cores, which only slows a small machine down.
jobs=$(getconf _NPROCESSORS_ONLN)
if command -v nproc >/dev/null; then jobs=$(nproc); fi
