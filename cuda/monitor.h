// The monitor is one thread of the process that looks after CUDA graphs, which run and end with no
// call of the library. It logs the faults that nobody collects, and frees what ended graphs held.
#pragma once

#include <chrono>
#include <functional>
#include <memory>

namespace tbe::cuda {

inline constexpr std::chrono::milliseconds kMonitorPeriod(200);

// Any thread may call these. They throw if memory runs out, or if the thread cannot be started.

// The monitor calls `task` once in each period until it returns false, and then destroys it.
void Monitor(std::function<bool()> task);

// Keeps `owner` alive until `in_graph` returns false. It does not throw: without memory for that,
// the graphs may still run, so the only safe thing left is to store the owner in its own `leaked`.
//
// CUDA reports the end of a graph some 100 microseconds late. A caller who has destroyed the graphs
// and then the owner may free their allocator or log sink next, so with `has_callbacks` this first
// waits for that.
void KeepWhileInGraph(const std::shared_ptr<void>& owner, const std::function<bool()>& in_graph,
                      bool has_callbacks, std::shared_ptr<void>& leaked);

// Frees at once what the graphs held that were destroyed before this call, so that a new model has
// the room of the old one. The caller holds no lock of an engine.
void FreeEndedGraphs();

}  // namespace tbe::cuda
