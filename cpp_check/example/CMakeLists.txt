# An app that has a ggml of its own, and adds voxrecipe to it.
cmake_minimum_required(VERSION 3.21)
project(voice_app LANGUAGES C CXX)

# Stands in for the app's own add_subdirectory(ggml), or of llama.cpp or whisper.cpp.
include(../cmake/ggml.cmake)

add_subdirectory(../.. voxrecipe)
add_executable(embed embed.cpp)
target_link_libraries(embed PRIVATE voxrecipe::voxrecipe)
