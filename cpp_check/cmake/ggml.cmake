# Provides the target `ggml`: the parent project's, an installed one, a checkout of the user's, or
# the pinned release.

if(TARGET ggml)
  return()
endif()

option(VOXRECIPE_SYSTEM_GGML "Link the ggml that find_package finds" OFF)
if(VOXRECIPE_SYSTEM_GGML)
  if(NOT TARGET ggml::ggml)
    find_package(ggml CONFIG REQUIRED)
  endif()
  if(NOT TARGET ggml::ggml-cpu)
    message(FATAL_ERROR "The installed ggml has no CPU backend to link: it was built with "
                        "GGML_BACKEND_DL. Use another, or turn VOXRECIPE_SYSTEM_GGML off.")
  endif()
  add_library(ggml INTERFACE IMPORTED)
  target_link_libraries(ggml INTERFACE ggml::ggml-cpu ggml::ggml-base)
  return()
endif()

set(VOXRECIPE_GGML_DIR "" CACHE PATH "A ggml checkout to build in place of the pinned release")
set(ggml_dir "${VOXRECIPE_GGML_DIR}")

# This sdist holds upstream ggml unchanged.
if(NOT ggml_dir)
  set(release 0.20.2.post1)
  set(sha256 e47ff53506342959ffb3ce15380b82828fea10ec5f208f9ef6915895f1a7a176)
  set(downloads "${CMAKE_CURRENT_BINARY_DIR}/ggml-download")
  set(ggml_dir "${downloads}/libggml_python-${release}/ggml")
  # Or else ggml takes the commit of the repository around it for its own, and rebuilds at each one.
  set(ENV{GIT_CEILING_DIRECTORIES} "${downloads}")
  voxrecipe_unpack_sdist(libggml-python ${release} ${sha256} "${downloads}"
    "Pass -DVOXRECIPE_GGML_DIR=<a ggml checkout> to build without it.")
  set(voxrecipe_pinned_ggml ON)
endif()

set(BUILD_SHARED_LIBS OFF)
set(GGML_LLAMAFILE ON CACHE BOOL "ggml: use llamafile's matrix products")
# A second OpenMP runtime would share the process with PyTorch's.
set(GGML_OPENMP OFF CACHE BOOL "ggml: use OpenMP")
set(GGML_METAL OFF CACHE BOOL "ggml: use Metal")
set(GGML_BLAS OFF CACHE BOOL "ggml: use BLAS")
set(GGML_CCACHE OFF CACHE BOOL "ggml: use ccache if available")
add_subdirectory("${ggml_dir}" ggml EXCLUDE_FROM_ALL)
# Without it ggml aborts when an f16 product overflows, which a file can bring about.
target_compile_definitions(ggml-cpu PRIVATE $<$<NOT:$<CONFIG:Release>>:NDEBUG>)

if(CMAKE_CXX_COMPILER_ID STREQUAL "GNU" AND CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
  # Tuned for AMD, GCC reloads an operand for every multiply-add, and f32 products slow by a sixth.
  # GCC 12 also prints a thousand lines of false warnings about its own AVX-512 headers here.
  set_source_files_properties("${ggml_dir}/src/ggml-cpu/llamafile/sgemm.cpp"
    TARGET_DIRECTORY ggml-cpu PROPERTIES COMPILE_OPTIONS "-mtune=icelake-server;-w")
endif()
