# Writes the little-endian words of the file FROM to the file TO, as the body of a C array.
file(READ "${FROM}" digits HEX)
string(REGEX REPLACE "(..)(..)(..)(..)" "0x\\4\\3\\2\\1,\n" words "${digits}")
file(WRITE "${TO}" "${words}")
