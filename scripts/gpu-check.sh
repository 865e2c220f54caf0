#!/usr/bin/env bash
# Runs the CUDA tests and the benchmarks of training and listening, and prints their results.
# Usage: scripts/gpu-check.sh VENV_BIN [SPEECH]
# The recognizer's benchmark needs the real speech in $VOXRECIPE_TEST_DATA.
set -euo pipefail
bin=$1 speech=${2:-}
cd "$(dirname "$0")/.."

if ! "$bin/python" -c 'import torch; torch.ones(1, device="cuda").add(1).item()' 2> /dev/null; then
    echo "torch cannot run on a GPU here. \`voxrecipe doctor\` says why." >&2
    exit 1
fi
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
if [[ -z $speech ]]; then
    cat > "$work/recipe.yaml" <<RECIPE
version: 1
name: speech
steps:
  - {id: audio, op: resample, with: {input: "$PWD/recipes/speakers", sample_rate: 22050}}
RECIPE
    "$bin/voxrecipe" run "$work/recipe.yaml" --out "$work/out"
    speech=$work/out/audio/dataset
fi

# One failure must not hide the other results.
failed=()
options=(--device cuda --compile --table "$work/table.md")
"$bin/pytest" -m cuda || failed+=("the CUDA tests")
# Its two ranks are the only use of NCCL here.
"$bin/voxrecipe" run recipes/uzbek-vits-tiny.yaml --set train.device=cuda --out "$work/voice" \
    || failed+=("a voice on two ranks")
"$bin/python" benchmarks/vits_step.py "$speech" --batch-size 16 --warmup 20 --steps 100 \
    "${options[@]}" || failed+=("the VITS benchmark")
# Its warm-up is long enough to meet, and so to compile, every shape.
"$bin/python" benchmarks/token_lm_step.py --warmup 256 --steps 512 \
    "${options[@]}" || failed+=("the token model's benchmark")
"$bin/python" benchmarks/tokenize_ties.py "$speech" --device cuda:0 \
    || failed+=("the comparison of tokens")
"$bin/python" benchmarks/qwen3_tts_step.py "$work/qwen3-tts" 5 --device cuda \
    | tee "$work/others.txt" || failed+=("the Qwen3-TTS benchmark")
if [[ -n ${VOXRECIPE_TEST_DATA:-} ]]; then
    "$bin/python" benchmarks/recognition.py "$VOXRECIPE_TEST_DATA" words \
        | tee -a "$work/others.txt" || failed+=("the recognizer's benchmark")
else
    echo "The recognizer's benchmark was left out: set VOXRECIPE_TEST_DATA." >> "$work/others.txt"
fi

echo
"$bin/python" -c 'import torch; print(torch.cuda.get_device_name(), "with torch", torch.__version__)'
cat "$work/table.md" "$work/others.txt" || true
for each in "${failed[@]}"; do echo "FAILED: $each"; done
(( ${#failed[@]} == 0 )) && echo "The CUDA tests passed."
