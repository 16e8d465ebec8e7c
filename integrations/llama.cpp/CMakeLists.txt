# llama.cpp with its quantised products and gathers on quantloom's CUDA kernels. The checkout is only read.
cmake_minimum_required(VERSION 3.24)
set(CMAKE_CUDA_ARCHITECTURES native CACHE STRING "The GPUs to compile for")
set(CMAKE_BUILD_TYPE Release CACHE STRING "")
set(LLAMA_CPP "" CACHE PATH "A checkout of llama.cpp")
set(KERNELS ${CMAKE_CURRENT_LIST_DIR}/../../targets/cuda CACHE PATH "What quantloom generated for the target cuda")
set(back_end ${LLAMA_CPP}/ggml/src/ggml-cuda)
if(NOT EXISTS ${back_end}/ggml-cuda.cu)
  message(FATAL_ERROR "\"${LLAMA_CPP}\" is not a checkout of llama.cpp: it has no ggml/src/ggml-cuda/ggml-cuda.cu")
endif()

find_program(PATCH patch REQUIRED)
set(patch ${CMAKE_CURRENT_LIST_DIR}/ggml-cuda.patch)
set(patched ${CMAKE_BINARY_DIR}/patched/ggml-cuda.cu)
execute_process(
  COMMAND ${PATCH} --force --fuzz=0 --reject-file=- --output=${CMAKE_BINARY_DIR}/ggml-cuda.cu.new ${back_end}/ggml-cuda.cu ${patch}
  RESULT_VARIABLE failed)
if(failed)
  message(FATAL_ERROR "${patch} does not apply to ${LLAMA_CPP}. It is for llama.cpp with ggml 0.26.")
endif()
configure_file(${CMAKE_BINARY_DIR}/ggml-cuda.cu.new ${patched} COPYONLY)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${patch} ${back_end}/ggml-cuda.cu)

project(llama_on_quantloom LANGUAGES C CXX CUDA)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${CMAKE_BINARY_DIR}/bin)
set(CMAKE_LIBRARY_OUTPUT_DIRECTORY ${CMAKE_BINARY_DIR}/bin)

set(GGML_CUDA ON)
# A copy of the library alone, as in the crate llama-cpp-sys-2, has no programs.
if(EXISTS ${LLAMA_CPP}/tools/server/CMakeLists.txt)
  foreach(part COMMON TOOLS SERVER)
    option(LLAMA_BUILD_${part} "" ON)
  endforeach()
endif()
add_subdirectory(${LLAMA_CPP} llama.cpp)

get_target_property(sources ggml-cuda SOURCES)
list(TRANSFORM sources REPLACE ".*/ggml-cuda\\.cu$" ${patched})
set_target_properties(ggml-cuda PROPERTIES SOURCES "${sources}")
target_include_directories(ggml-cuda PRIVATE ${back_end})
target_link_libraries(ggml-cuda PRIVATE ggml-quantloom)

# Hopper's fastest matrix instructions need the architecture 90a, which `native` does not choose.
if(CMAKE_CUDA_ARCHITECTURES STREQUAL native)
  string(REPLACE "90-real" "90a-real" CMAKE_CUDA_ARCHITECTURES "${CMAKE_CUDA_ARCHITECTURES_NATIVE}")
endif()
find_package(CUDAToolkit REQUIRED)
set(CMAKE_CUDA_RUNTIME_LIBRARY Shared)
add_subdirectory(adapter)
target_sources(ggml-quantloom PRIVATE adapter/cuda.cpp)
target_link_libraries(ggml-quantloom PRIVATE CUDA::cudart)
add_subdirectory(tools)
