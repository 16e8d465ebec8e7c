# The adapter on a CPU target's kernels (KERNELS), against ggml's CPU back end (LLAMA_CPP).
cmake_minimum_required(VERSION 3.24)
project(adapter_tests LANGUAGES C CXX)

# On a processor that it does not know, ggml takes its scalar code, whose bits are ours.
set(CMAKE_SYSTEM_PROCESSOR scalar)
add_compile_options(-O1 -ffp-contract=off)
foreach(option NATIVE OPENMP CCACHE CPU_REPACK)
  set(GGML_${option} OFF)
endforeach()
add_subdirectory(${LLAMA_CPP}/ggml ggml)

add_compile_options(-Wall -Wextra -Werror)
add_subdirectory(../adapter adapter)
target_sources(ggml-quantloom PRIVATE host.cpp)
add_executable(adapter-tests cases.cpp graph.cpp)
target_compile_features(adapter-tests PRIVATE cxx_std_17)
target_link_libraries(adapter-tests PRIVATE ggml ggml-quantloom)
