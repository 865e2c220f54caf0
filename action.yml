name: voxrecipe check
description: Prove every tensor of GGUF files against the checkpoint that they were converted from.

inputs:
  files:
    description: The GGUF files, as one path or glob a line. Together they are one model.
    required: true
  checkpoint:
    description: >-
      A safetensors file or its folder. Give `none` to scan the files for damage only, and to run an
      encoder on its stored probe.
    required: true
  complete:
    description: Fail on any tensor of either side that has no counterpart.
    default: "false"
  strict:
    description: Fail on warnings too.
    default: "false"
  max-error:
    description: Fail if a speaker embedding's relative L2 error is above this.
    default: ""
  junit:
    description: Where to write the JUnit report.
    default: verify.xml

runs:
  using: composite
  steps:
    - id: sources
      shell: bash
      # hashFiles() sees only the workspace, and an action lies outside it.
      run: |
        cd "$GITHUB_ACTION_PATH"
        digest=$({ c++ --version; find CMakeLists.txt cpp_check scripts -type f -print0 |
          sort -z | xargs -0 cat; } | sha256sum)
        echo "digest=${digest%% *}" >> "$GITHUB_OUTPUT"

    - id: cache
      uses: actions/cache/restore@v4
      with:
        path: ${{ runner.temp }}/voxrecipe-check
        key: voxrecipe-check-${{ runner.arch }}-${{ steps.sources.outputs.digest }}

    - if: steps.cache.outputs.cache-hit != 'true'
      shell: bash
      run: |
        export VOXRECIPE_CHECK_HOME=$RUNNER_TEMP/voxrecipe-check
        "$GITHUB_ACTION_PATH/scripts/voxrecipe-check.sh" --help > /dev/null

    # Saved before the check, so that a failing model does not cost the next run a build.
    - if: steps.cache.outputs.cache-hit != 'true'
      uses: actions/cache/save@v4
      with:
        path: ${{ runner.temp }}/voxrecipe-check
        key: ${{ steps.cache.outputs.cache-primary-key }}

    - shell: bash
      # Through the environment, so that no input is ever read as shell.
      env:
        FILES: ${{ inputs.files }}
        CHECKPOINT: ${{ inputs.checkpoint }}
        COMPLETE: ${{ inputs.complete }}
        STRICT: ${{ inputs.strict }}
        MAX_ERROR: ${{ inputs.max-error }}
        JUNIT: ${{ inputs.junit }}
      run: |
        args=(--junit="$JUNIT")
        # The program refuses an empty checkpoint, and any other word for true.
        [[ $CHECKPOINT == none ]] || args+=(--checkpoint="$CHECKPOINT")
        [[ $COMPLETE == false ]] || args+=("--complete${COMPLETE#true}")
        [[ $STRICT == false ]] || args+=("--strict${STRICT#true}")
        [[ -z $MAX_ERROR ]] || args+=(--max-error="$MAX_ERROR")
        args+=(--)
        IFS=$'\n'
        # Split at line ends and expanded. A glob that matches nothing stays, and is refused.
        for file in $FILES; do args+=("$file"); done
        "$RUNNER_TEMP/voxrecipe-check/voxrecipe-check" "${args[@]}"
