# shellcheck shell=bash
# What the scripts share. It moves to the top of the checkout.
cd "$(dirname "${BASH_SOURCE[0]}")/.." || exit

# Outside the checkout and the home, where the cluster tests' ordinary user can read it.
tools=${RANKWATCH_TOOLS:-/var/tmp/rankwatch-tools-$(id -u)}

fail() {
  echo "$*" >&2
  exit 1
}

make_tools_folder() {
  (umask 022 && mkdir -p "$tools")
  [ -O "$tools" ] || fail "$tools belongs to another user; set RANKWATCH_TOOLS to a directory of your own"
}

# Configures $build_folder, or build. Its unit tests and fuzzer must then be run from the top of the checkout.
configure() {
  local folder=${build_folder:-build} options=(-DRANKWATCH_TEST_ROOT=. -DRANKWATCH_AARCH64_BUILD= --no-warn-unused-cli)
  [ -f "$folder/CMakeCache.txt" ] || options+=(-G Ninja)
  [ ! -O "$tools" ] || options+=(-DRANKWATCH_TOOLS="$tools")
  cmake -S . -B "$folder" "${options[@]}" "$@" >/dev/null
}

build() {
  configure "$@"
  cmake --build build --parallel "$(nproc)"
}

# Builds the program for aarch64 in build-aarch64, and then the one in build with both agents.
build_with_aarch64() {
  scripts/deps --aarch64
  build_folder=build-aarch64 configure --toolchain cmake/aarch64.cmake -DRANKWATCH_STATIC=ON
  cmake --build build-aarch64 --parallel "$(nproc)" --target rankwatch
  build -DRANKWATCH_AARCH64_BUILD="$PWD/build-aarch64" "$@"
}

use_test_python() {
  if [ -O "$tools" ] && [ -f "$tools/torch/.packages" ]; then PATH=$tools/torch/bin:$PATH; else PATH=/usr/bin:$PATH; fi
}
