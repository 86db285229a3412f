# shellcheck shell=bash
# What the scripts share. It moves to the top of the checkout.
cd "$(dirname "${BASH_SOURCE[0]}")/.." || exit

# Outside the checkout and the home, where the cluster tests' ordinary user can read it.
tools=${RANKWATCH_TOOLS:-/var/tmp/rankwatch-tools-$(id -u)}

fail() {
  echo "$*" >&2
  exit 1
}

build() {
  local options=()
  [ -f build/CMakeCache.txt ] || options=(-G Ninja)
  [ ! -O "$tools" ] || options+=(-DRANKWATCH_TOOLS="$tools")
  cmake -S . -B build "${options[@]}" "$@" >/dev/null
  cmake --build build --parallel "$(nproc)"
}

use_test_python() {
  if [ -O "$tools" ] && [ -f "$tools/torch/.packages" ]; then PATH=$tools/torch/bin:$PATH; else PATH=/usr/bin:$PATH; fi
}
