// The monitor is one thread of the process that looks after CUDA graphs, which run and end with no
// call of the library. It logs the faults that nobody collects, and frees what ended graphs held.
#pragma once

#include <chrono>
#include <functional>

namespace tbe::cuda {

inline constexpr std::chrono::milliseconds kMonitorPeriod(200);

// Any thread may call these. They throw if memory runs out, or if the thread cannot be started.

// The monitor calls `task` once in each period until it returns false, and then destroys it.
void Monitor(std::function<bool()> task);

// Keeps `in_graph`, and so all that it owns, until it returns false.
void KeepForGraphs(std::function<bool()> in_graph);

// Frees at once what the graphs held that were destroyed before this call, so that a new model has
// the room of the old one. The caller holds no lock of an engine.
void FreeEndedGraphs();

}  // namespace tbe::cuda
