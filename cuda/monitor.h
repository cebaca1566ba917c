// The monitor is one thread of the process that looks after CUDA graphs, which run and end with no
// call of the library. It logs the faults that nobody collects, and frees what ended graphs held.
#pragma once

#include <chrono>
#include <functional>

namespace tbe::cuda {

inline constexpr std::chrono::milliseconds kMonitorPeriod(200);

// The monitor calls `task` once in each period until it returns false, and then destroys it. Any
// thread may call this. It throws if there is no memory, or at first no thread, to be had.
void Monitor(std::function<bool()> task);

}  // namespace tbe::cuda
