// Follows a kernel's source, and calls SHIM_KERNEL with as many arguments as it declares.

namespace shim {

typedef unsigned long long Word;

// Hosts are little-endian, so a 32-bit parameter takes the low half.
template <class T> struct Argument {
  static T from(Word word) {
    T value;
    __builtin_memcpy(&value, &word, sizeof value);
    return value;
  }
};

template <class T> struct Argument<T&> {
  static T& from(Word word) { return *(T*)word; }
};

template <class, unsigned... Index> struct Indices {};

template <class... Parameter, unsigned... Index>
void call(void (*function)(Parameter...), const Word* given, Indices<unsigned, Index...>) {
  // Metal takes its place in the grid as three more parameters.
  const Word place[] = {shim_place.lane, shim_place.group, shim_place.groups};
  function(Argument<Parameter>::from(Index < SHIM_ARGUMENTS ? given[Index] : place[(Index - SHIM_ARGUMENTS) % 3])...);
}

template <class... Parameter> void call(void (*function)(Parameter...), const Word* given) {
  call(function, given, __make_integer_seq<Indices, unsigned, sizeof...(Parameter)>());
}

}  // namespace shim

void shim_entry(const shim::Word* arguments) { shim::call(::SHIM_KERNEL, arguments); }
