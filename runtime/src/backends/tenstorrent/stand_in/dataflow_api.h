// The part of tt-metal's dataflow API that generated kernels use. firmware.cpp implements it.

#pragma once

typedef __UINT32_TYPE__ uint32_t;
typedef __UINT64_TYPE__ uint64_t;

namespace stand_in {
uint32_t own_argument(uint32_t index);
uint32_t common_argument(uint32_t index);
uint64_t page_address(uint32_t tensor, uint32_t page, uint32_t page_bytes);
extern uint32_t circular_buffer;
}  // namespace stand_in

template <class T> T get_arg_val(int index) { return stand_in::own_argument(index); }
template <class T> T get_common_arg_val(int index) { return stand_in::common_argument(index); }
inline uint32_t get_write_ptr(uint32_t) { return stand_in::circular_buffer; }

template <unsigned FirstCompileTimeArgument> struct TensorAccessorArgs {};

struct TensorAccessor {
  uint32_t tensor, page_bytes;

  TensorAccessor(TensorAccessorArgs<0>, uint32_t tensor, uint32_t page_bytes) : tensor(tensor), page_bytes(page_bytes) {}
  uint64_t get_noc_addr(uint32_t page) const { return stand_in::page_address(tensor, page, page_bytes); }
};

void noc_async_read(uint64_t from, uint32_t to, uint32_t size);
void noc_async_write(uint32_t from, uint64_t to, uint32_t size);
void noc_async_read_barrier();
void noc_async_write_barrier();

void kernel_main();
