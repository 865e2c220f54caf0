- id: voxrecipe-validate
  name: voxrecipe validate
  description: Check recipes against the ops installed in the active environment.
  entry: voxrecipe validate --recipe-only
  # The environment that runs the recipes also has their plugins, and torch already.
  language: system
  files: ^recipes/.*\.ya?ml$

- id: voxrecipe-check
  name: voxrecipe check
  description: Check GGUF files for damage, and with --checkpoint in `args`, prove every tensor.
  entry: scripts/voxrecipe-check.sh
  language: script
  files: \.gguf$
  # One call gets all the files, which together are one model.
  require_serial: true
