#!/bin/sh
# Build the environment that EMOVA's speech tokenizer runs in.
#
# Usage: scripts/build-emova-env.sh [FOLDER]      (default: emova-env)
#
# Needs git, a C compiler and Python 3.10: the package fails on 3.11. PYTHON names that interpreter,
# and EMOVA_REPOSITORY a mirror of the source.
set -eu

folder=${1:-emova-env}
python=${PYTHON:-python3.10}
repository=${EMOVA_REPOSITORY:-https://github.com/emova-ollm/EMOVA_speech_tokenizer.git}
commit=ae4b1b51934a9905f77811ec271075714e75be20

if ! "$python" -c 'import sys; sys.exit(sys.version_info[:2] != (3, 10))'; then
    echo "$python is not Python 3.10. Install that, and name it: PYTHON=/path/to/python $0" >&2
    exit 1
fi

"$python" -m venv "$folder"
[ -d "$folder/source" ] || git clone --no-checkout "$repository" "$folder/source"
git -C "$folder/source" checkout --quiet "$commit"

# Editable, because the package reads data files that its wheel leaves out. It imports
# pkg_resources, which newer setuptools lack, and it predates the stricter torch.load of 2.6.
"$folder/bin/python" -m pip install "setuptools<81" "torch==2.5.1" --editable "$folder/source"

"$folder/bin/python" -c 'import emova_speech_tokenizer.speech_utils'
echo "Done. In the recipe, set python: $folder/bin/python"
