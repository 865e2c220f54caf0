#!/bin/sh
# Runs voxrecipe-check, building it at first use. The GitHub Action and the pre-commit hook use it.
# It needs CMake, a C++17 compiler, and Python with pip.
set -eu
source=$(cd "$(dirname "$0")/.." && pwd)
home=${VOXRECIPE_CHECK_HOME:-$source/build/check}

if [ ! -x "$home/voxrecipe-check" ]; then
  build=$(mktemp -d)
  trap 'rm -rf "$build"' EXIT
  echo "Building voxrecipe-check, once." >&2
  # Not for this CPU alone, since a CI cache moves between machines.
  if ! { cmake -S "$source" -B "$build" -DGGML_NATIVE=OFF &&
    cmake --build "$build" --parallel "$(getconf _NPROCESSORS_ONLN)"; } > "$build/log" 2>&1; then
    cat "$build/log" >&2
    exit 2
  fi
  mkdir -p "$home"
  mv "$build/voxrecipe-check" "$home/"
fi
"$home/voxrecipe-check" "$@"
