// Linking this replaces operator new.
#pragma once

#include <cstdint>

namespace tbe::test {

// How often any thread has called it.
int64_t AllocationCount();

// Lets it succeed so many more times on this thread, and fails the next call only.
void FailNewAfter(int successes);

// Tells whether that call has come, and calls it off otherwise.
bool StopFailingNew();

}  // namespace tbe::test
