#include <cstddef>
#include <cstdint>

#include "tests/fuzz/readers.h"

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  tbe::test::RunReaders({reinterpret_cast<const char*>(data), size}).IgnoreError();
  return 0;
}
