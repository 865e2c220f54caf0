#!/bin/sh
# Fuzz the C++ with libFuzzer under ASan and UBSan. Usage: scripts/fuzz.sh [SECONDS]
# On Debian or Ubuntu: apt-get install clang libclang-rt-dev
set -eu
cd "$(dirname "$0")/.."
python=${PYTHON:-$PWD/.venv/bin/python}
build=$PWD/build/fuzz

# ggml gets ASan too, so that a read past a tensor is seen inside its kernels.
flags="-O1 -fsanitize=address"
cmake -S . -B "$build" -DCMAKE_BUILD_TYPE=None \
  -DCMAKE_C_COMPILER=clang -DCMAKE_CXX_COMPILER=clang++ \
  -DCMAKE_C_FLAGS="$flags" -DCMAKE_CXX_FLAGS="$flags" \
  -DVOXRECIPE_FUZZER=ON -DVOXRECIPE_WERROR=ON
cmake --build "$build" --parallel "${JOBS:-2}" --target voxrecipe-fuzz

"$python" -m tests.cpp_check.mutations "$build/corpus"
TMPDIR=$build "$build/cpp_check/voxrecipe-fuzz" "$build/corpus" -artifact_prefix="$build/" \
  -max_total_time="${1:-600}" -timeout=20 -malloc_limit_mb=256 -close_fd_mask=2 -print_final_stats=1
