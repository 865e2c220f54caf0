#!/bin/sh
# Cross-compile for a phone's CPU, as part of an app, and run the golden check under qemu-user.
# On Debian or Ubuntu: apt-get install g++-aarch64-linux-gnu qemu-user
set -eu
cd "$(dirname "$0")/.."
python=${PYTHON:-$PWD/.venv/bin/python}
arch=${ARM_ARCH:-armv8.2-a+fp16+dotprod}
build=$PWD/build/aarch64

cmake -S cpp_check/example -B "$build" -DCMAKE_BUILD_TYPE=Release \
  -DCMAKE_SYSTEM_NAME=Linux -DCMAKE_SYSTEM_PROCESSOR=aarch64 \
  -DCMAKE_C_COMPILER=aarch64-linux-gnu-gcc -DCMAKE_CXX_COMPILER=aarch64-linux-gnu-g++ \
  -DCMAKE_EXE_LINKER_FLAGS=-static -DGGML_CPU_ARM_ARCH="$arch" \
  -DVOXRECIPE_PROGRAM=ON -DVOXRECIPE_WERROR=ON
cmake --build "$build" --parallel "${JOBS:-2}"
VOXRECIPE_REQUIRE_DATA=1 "$python" -m pytest --capture=no tests/cpp_check/on_aarch64.py
