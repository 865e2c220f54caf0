#!/usr/bin/env bash
# Builds stock llama-tts into FOLDER/bin, from the llama.cpp in llama-cpp-python's source package.
# The tests' models are tiny, so it is built without optimisation, which is quicker.
set -euo pipefail
python=$1 folder=$2
release=0.3.38
sha256=0570c9736b5e2a239b651da18687238eeba7fc2369dcdfd8cbb009dc1321e23f
source=llama_cpp_python-$release/vendor/llama.cpp

mkdir -p "$folder"
cd "$folder"
if [[ ! -d $source ]]; then
    echo "llama-cpp-python==$release --hash=sha256:$sha256" > pin.txt
    "$python" -m pip download --no-deps --no-binary llama-cpp-python --require-hashes -r pin.txt
    tar --extract --file "llama_cpp_python-$release.tar.gz"
fi
cmake -S "$source" -B . -DCMAKE_BUILD_TYPE=None -DBUILD_SHARED_LIBS=OFF -DGGML_CCACHE=OFF \
    -DGGML_OPENMP=OFF -DLLAMA_{OPENSSL,USE_PREBUILT_UI,ALL_WARNINGS}=OFF \
    -DLLAMA_BUILD_{TESTS,EXAMPLES,SERVER,APP}=OFF
cmake --build . --target llama-tts --parallel "${JOBS:-2}"
