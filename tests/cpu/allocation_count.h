#pragma once

#include <cstdint>

namespace tbe::test {

// How often any thread has called operator new, which linking this replaces.
int64_t AllocationCount();

}  // namespace tbe::test
