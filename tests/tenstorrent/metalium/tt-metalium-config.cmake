# Takes the place of tt-metal's CMake package: declarations.h, under the names of its headers, and what there is in the
# Python package ttnn, whose folder is $TT_METAL_RUNTIME_ROOT.
foreach(header distributed host_api tensor_accessor_args work_split)
  file(CONFIGURE OUTPUT ${CMAKE_BINARY_DIR}/metalium/tt-metalium/${header}.hpp CONTENT "#include \"${CMAKE_CURRENT_LIST_DIR}/declarations.h\"\n")
endforeach()
add_library(TT::Metalium SHARED IMPORTED)
set_target_properties(TT::Metalium PROPERTIES
  IMPORTED_LOCATION $ENV{TT_METAL_RUNTIME_ROOT}/build/lib/libtt_metal.so
  INTERFACE_INCLUDE_DIRECTORIES "${CMAKE_BINARY_DIR}/metalium;$ENV{TT_METAL_RUNTIME_ROOT}/tt_metal/api"
  INTERFACE_COMPILE_FEATURES cxx_std_20)
