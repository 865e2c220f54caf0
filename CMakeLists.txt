cmake_minimum_required(VERSION 3.21)
project(voxrecipe LANGUAGES C CXX)

option(VOXRECIPE_PROGRAM "Build voxrecipe-check" ${PROJECT_IS_TOP_LEVEL})
option(VOXRECIPE_FUZZER "Build the libFuzzer target, under ASan and UBSan (needs Clang)" OFF)
option(VOXRECIPE_WERROR "Treat warnings in voxrecipe's own sources as errors" OFF)
option(VOXRECIPE_PYTHON "Build the Python extension module" OFF)
if(SKBUILD AND PROJECT_IS_TOP_LEVEL)
  set(VOXRECIPE_PYTHON ON)
endif()

if(PROJECT_IS_TOP_LEVEL AND NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release)
endif()
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
# What is installed must still find a shared ggml.
if(VOXRECIPE_SYSTEM_GGML)
  set(CMAKE_INSTALL_RPATH_USE_LINK_PATH ON)
endif()

if(VOXRECIPE_PYTHON)
  find_package(Python 3.10 REQUIRED COMPONENTS Interpreter Development.Module)
  find_package(pybind11 CONFIG REQUIRED)
endif()

include(cpp_check/cmake/sdist.cmake)
include(cpp_check/cmake/ggml.cmake)
include(cpp_check/cmake/simdjson.cmake)
add_subdirectory(cpp_check)
