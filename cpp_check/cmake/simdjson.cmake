# Provides the target `simdjson::simdjson`, which reads a checkpoint's JSON: the pinned release, or
# where ggml is the user's own, so that nothing may be downloaded, the user's own too, if any.

if(TARGET simdjson::simdjson)
  return()
endif()

option(VOXRECIPE_PINNED_SIMDJSON "Download simdjson, and do not look for an installed one"
       ${voxrecipe_pinned_ggml})
if(NOT VOXRECIPE_PINNED_SIMDJSON)
  find_package(simdjson CONFIG QUIET)
  if(NOT simdjson_FOUND)
    message(STATUS "simdjson is not installed, so voxrecipe will read no checkpoint")
  endif()
  return()
endif()

# The Python package of simdjson's makers, which holds the library as two files.
set(release 0.8.0)
set(downloads "${CMAKE_CURRENT_BINARY_DIR}/simdjson-download")
voxrecipe_unpack_sdist(fastsimdjson ${release}
  df415e19cec497fc495ead9ee82b9527ff0335dde2fa54eeb6f6a7a60a7b11f6 "${downloads}"
  "Install simdjson, and pass -DVOXRECIPE_PINNED_SIMDJSON=OFF to build without it.")

set(simdjson_dir "${downloads}/fastsimdjson-${release}/vendor")
add_library(simdjson STATIC EXCLUDE_FROM_ALL "${simdjson_dir}/simdjson.cpp")
add_library(simdjson::simdjson ALIAS simdjson)
target_compile_features(simdjson PUBLIC cxx_std_17)
target_include_directories(simdjson SYSTEM PUBLIC "${simdjson_dir}")
# A header is a few hundred kilobytes, which does not repay compiling a parser for each CPU.
target_compile_definitions(simdjson PUBLIC
  SIMDJSON_IMPLEMENTATION_FALLBACK=1 SIMDJSON_IMPLEMENTATION_ICELAKE=0
  SIMDJSON_IMPLEMENTATION_HASWELL=0 SIMDJSON_IMPLEMENTATION_WESTMERE=0)
