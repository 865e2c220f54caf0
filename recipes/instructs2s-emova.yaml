# Encode InstructS2S with EMOVA's tokenizer, into the cache that existing training code reads.
version: 1
name: instructs2s-emova
vars:
  corpus: InstructS2S-200K      # --set corpus=/data/InstructS2S-200K
  output_root: speech-tokens
  python: emova-env/bin/python  # scripts/build-emova-env.sh builds this environment
steps:
  - id: tokens
    op: tokenize
    with:
      data: ${vars.corpus}
      layout: instructs2s
      tokenizer: Emova-ollm/emova_speech_tokenizer_hf
      trust_remote_code: true   # the model's repository holds Python code, which will run
      python: ${vars.python}
      output_root: ${vars.output_root}
      on_error: skip            # bad clips go to failed_paths.log
