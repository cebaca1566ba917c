// These two functions look up from host memory into host memory with a context of your own, on
// whichever device the engine has. Engine::Pooled and Engine::Sequence do the same and need no
// context. Use these to set a limit on the size of requests, or to count bad ids for each context.
#pragma once

#include "absl/status/status.h"
#include "tbe/engine.h"

namespace tbe {

// `context` must be one of `engine`'s, and no other thread may be using it. The caller owns the
// buffers. The lookup has finished when the call returns, and bad input gets what it gets from
// Engine::Pooled. On a GPU the context keeps the staging buffers that carry requests to the GPU and
// outputs back, to use them again.
absl::Status PooledFromHost(const Engine& engine, Context& context, const Request& request,
                            const Output& out);
absl::Status SequenceFromHost(const Engine& engine, Context& context, const Request& request,
                              const Output& out);

}  // namespace tbe
