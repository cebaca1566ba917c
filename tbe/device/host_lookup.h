// Lookups from host memory to host memory, on whichever device the engine has.
#pragma once

#include "absl/status/status.h"
#include "tbe/engine.h"

namespace tbe {

// Each blocks, and returns the lookup's whole verdict. `context` is one of `engine`'s. On a GPU
// they allocate, and copy the request in and `out` both ways, so they suit tools and first
// programs; a server keeps its buffers on the GPU and calls the context.
absl::Status PooledFromHost(const Engine& engine, Context& context, const Request& request,
                            const Output& out);
absl::Status SequenceFromHost(const Engine& engine, Context& context, const Request& request,
                              const Output& out);

}  // namespace tbe
