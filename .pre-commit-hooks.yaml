- id: voxrecipe-validate
  name: voxrecipe validate
  description: Check recipes against the ops installed in the active environment.
  entry: voxrecipe validate --recipe-only
  # The environment that runs the recipes also has their plugins, and torch already.
  language: system
  files: ^recipes/.*\.ya?ml$
