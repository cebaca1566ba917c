// The CPU engine. See tbe/engine.h for the calls.
#pragma once

#include <memory>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "tbe/engine.h"
#include "tbe/executor.h"

namespace tbe {

struct CpuOptions : EngineOptions {
  // The most that one lookup uses, the calling thread included; 0 means one for each usable core.
  // A small request stays on the calling thread.
  int threads = 0;

  // The server's own threads, in place of `threads`.
  std::shared_ptr<Executor> executor = nullptr;

  // One of CpuEngine::Targets(), or empty for the best. The bits are the same on all.
  std::string target = {};

  // For scratch, Engine::Allocate and the tables that it reads itself. Null: HugePageAllocator().
  std::shared_ptr<Allocator> allocator = nullptr;
};

class CpuEngine : public Engine {
 public:
  // Serves rows in host memory in place, reads those of a streamed file, and fetches remote ones
  // for each lookup. It holds only the tables that the features use, and refuses any on a GPU.
  static absl::StatusOr<std::unique_ptr<CpuEngine>> Create(const Model& model,
                                                           const CpuOptions& options = {});

  // The instruction sets that this processor can run, best first. The last is "scalar".
  static std::vector<std::string> Targets();
};

}  // namespace tbe
