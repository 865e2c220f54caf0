# The wheel carries the licence of everything that is linked into it.

set(licenses voxrecipe/cpp_check/licenses)
# An installed ggml is its installer's to account for.
if(ggml_SOURCE_DIR)
  install(FILES "${ggml_SOURCE_DIR}/LICENSE" DESTINATION ${licenses} RENAME ggml.txt)

  # llamafile's notice is the comment at the top of its one file in ggml.
  file(READ "${ggml_SOURCE_DIR}/src/ggml-cpu/llamafile/sgemm.cpp" source LIMIT 4096)
  string(REGEX MATCH "^(//[^\n]*\n)+" notice "${source}")
  file(WRITE "${CMAKE_CURRENT_BINARY_DIR}/llamafile.txt" "${notice}")
  install(FILES "${CMAKE_CURRENT_BINARY_DIR}/llamafile.txt" DESTINATION ${licenses})
endif()

# simdjson is under the Apache License 2.0, whose text is our own LICENSE.
install(FILES "${PROJECT_SOURCE_DIR}/LICENSE" DESTINATION ${licenses} RENAME simdjson.txt)

execute_process(
  COMMAND "${Python_EXECUTABLE}" -c
          "import importlib.metadata as m; print(next(f for f in m.files('pybind11') if f.name == 'LICENSE').read_text())"
  OUTPUT_FILE "${CMAKE_CURRENT_BINARY_DIR}/pybind11.txt"
  COMMAND_ERROR_IS_FATAL ANY)
install(FILES "${CMAKE_CURRENT_BINARY_DIR}/pybind11.txt" DESTINATION ${licenses})
