# The library ggml-quantloom, for the kernels in KERNELS. The caller adds a source that implements target.h.
add_subdirectory(${KERNELS} kernels)
add_library(ggml-quantloom SHARED arrange.cpp call.cpp compute.cpp lane.cpp layer.cpp tally.cpp)
target_compile_features(ggml-quantloom PRIVATE cxx_std_17)
target_include_directories(ggml-quantloom PUBLIC .)
target_include_directories(ggml-quantloom SYSTEM PRIVATE ${LLAMA_CPP}/ggml/src)
target_link_libraries(ggml-quantloom PRIVATE ggml-base quantloom::kernels)
