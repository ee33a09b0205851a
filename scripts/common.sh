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
  install_packages g++ cmake ninja-build ccache git zlib1g-dev libeigen3-dev libspdlog-dev "$@" && return
  local tool
  for tool in "${CXX:-c++}" cmake ninja; do
    command -v "$tool" >/dev/null || { echo "$0: $tool is missing, and cannot be installed with apt here" >&2; exit 1; }
  done
}

# configure PRESET [CMAKE OPTION...]. SPOOL_CMAKE_FLAGS adds more options.
configure() {
  local launcher=()
  if command -v ccache >/dev/null; then launcher=(-DCMAKE_{CXX,CUDA}_COMPILER_LAUNCHER=ccache); fi
  # shellcheck disable=SC2086  # the flags are a list of words
  cmake -S "$root" --preset "$@" ${launcher[@]+"${launcher[@]}"} ${SPOOL_CMAKE_FLAGS:-} >&2
}

# Ninja's default is two more jobs than cores, which only slows a small machine down.
jobs=$(getconf _NPROCESSORS_ONLN)
if command -v nproc >/dev/null; then jobs=$(nproc); fi
