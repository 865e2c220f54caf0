if(NOT MSVC)
  add_compile_options(-Wall -Wextra $<$<BOOL:${VOXRECIPE_WERROR}>:-Werror>)
endif()
if(VOXRECIPE_FUZZER)
  add_compile_options(-g -fsanitize=fuzzer-no-link,address,undefined -fno-sanitize-recover=all)
  add_link_options(-fsanitize=address,undefined)
endif()

add_library(voxrecipe STATIC
  src/architecture.cpp
  src/build_info.cpp
  src/check.cpp
  src/compare/catalogue.cpp
  src/compare/checkpoint.cpp
  src/compare/comparison.cpp
  src/compare/conventions.cpp
  src/compare/coverage.cpp
  src/compare/diagnosis.cpp
  src/compare/difference.cpp
  src/compare/json.cpp
  src/compare/names.cpp
  src/compare/search.cpp
  src/compare/size_keys.cpp
  src/compare/source.cpp
  src/crc32.cpp
  src/encoder.cpp
  src/encoder_check.cpp
  src/fft.cpp
  src/file_bytes.cpp
  src/findings.cpp
  src/gguf_file.cpp
  src/graph.cpp
  src/header_scan.cpp
  src/layouts.cpp
  src/mel.cpp
  src/metadata.cpp
  src/network.cpp
  src/origin.cpp
  src/parity.cpp
  src/port_rules.cpp
  src/q8_product.cpp
  src/record.cpp
  src/scan.cpp
  src/values.cpp
  src/weights.cpp)
add_library(voxrecipe::voxrecipe ALIAS voxrecipe)
target_compile_features(voxrecipe PUBLIC cxx_std_17)
target_include_directories(voxrecipe PUBLIC include PRIVATE src)
target_link_libraries(voxrecipe PRIVATE ggml)
if(TARGET simdjson::simdjson)
  target_link_libraries(voxrecipe PRIVATE simdjson::simdjson)
  set_source_files_properties(src/compare/json.cpp PROPERTIES COMPILE_DEFINITIONS VOXRECIPE_SIMDJSON)
endif()
if(NOT MSVC)
  # An app's -ffast-math would remove the tests for NaN. The other two let loops vectorise anyway.
  target_compile_options(voxrecipe PRIVATE -fno-fast-math -fno-math-errno -fno-trapping-math)
  if(GGML_NATIVE AND CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
    target_compile_options(voxrecipe PRIVATE -march=native)
  endif()
endif()

if(VOXRECIPE_PROGRAM)
  add_executable(voxrecipe-check src/main.cpp src/report_formats.cpp)
  target_link_libraries(voxrecipe-check PRIVATE voxrecipe)
  set_target_properties(voxrecipe-check PROPERTIES RUNTIME_OUTPUT_DIRECTORY "${PROJECT_BINARY_DIR}")
  if(SKBUILD)
    install(TARGETS voxrecipe-check DESTINATION "${SKBUILD_SCRIPTS_DIR}")
  else()
    install(TARGETS voxrecipe-check)
  endif()
endif()

if(VOXRECIPE_PYTHON)
  pybind11_add_module(_native NO_EXTRAS src/bindings.cpp)
  target_link_libraries(_native PRIVATE voxrecipe)
  # Another ggml in the process, such as llama-cpp-python's, must not stand in for this one.
  target_link_options(_native PRIVATE $<$<PLATFORM_ID:Linux>:LINKER:--exclude-libs,ALL>)
  install(TARGETS _native DESTINATION voxrecipe/cpp_check)
endif()

if(SKBUILD AND VOXRECIPE_PYTHON)
  include(cmake/licenses.cmake)
endif()

if(VOXRECIPE_FUZZER)
  add_executable(voxrecipe-fuzz src/fuzz.cpp)
  target_link_libraries(voxrecipe-fuzz PRIVATE voxrecipe)
  target_link_options(voxrecipe-fuzz PRIVATE -fsanitize=fuzzer)
endif()
