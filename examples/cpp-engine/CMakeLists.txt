# A C++ engine with no Rust. Copy one target's folder beside it, or name one:
#   cmake -B build -DKERNELS=../../targets/cuda && cmake --build build && build/engine
cmake_minimum_required(VERSION 3.21)
project(engine LANGUAGES CXX)
set(CMAKE_CXX_STANDARD 17)

set(KERNELS ${CMAKE_CURRENT_SOURCE_DIR}/kernels CACHE PATH "A generated folder for CUDA, Vulkan or a CPU")
add_executable(engine engine.cpp)

if(EXISTS ${KERNELS}/quantise/describe.cu)
  enable_language(CUDA)
  # As many engines do. It changes no bit of the results.
  add_compile_options($<$<COMPILE_LANGUAGE:CUDA>:--use_fast_math>)
  target_compile_options(engine PRIVATE $<$<COMPILE_LANGUAGE:CUDA>:--use_fast_math>)
  target_sources(engine PRIVATE device_cuda.cu own_kernel.cu)
  target_compile_definitions(engine PRIVATE HAS_OWN_KERNEL)
elseif(EXISTS ${KERNELS}/quantise/q8_k.o)
  find_package(Threads REQUIRED)
  target_sources(engine PRIVATE device_cpu.cpp)
  target_link_libraries(engine PRIVATE Threads::Threads)
else()
  target_sources(engine PRIVATE device_vulkan.cpp)
endif()

add_subdirectory(${KERNELS} kernels)
target_link_libraries(engine PRIVATE quantloom::kernels)
