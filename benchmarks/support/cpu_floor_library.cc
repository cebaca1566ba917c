// This file exports the CPU's floor (cpu_floor.h) as C functions, so that peers/cpu_floor.py can
// call it through ctypes.
#include <map>
#include <memory>

#include "benchmarks/support/cpu_floor.h"

extern "C" int tbe_cpu_floor_variants() { return tbe::bench::kMoveVariants; }

// Only one thread at a time may call this.
extern "C" void tbe_cpu_floor(int threads, const tbe::bench::Segment* segments, int count,
                              void* out, int64_t out_bytes, int variant) {
  static std::map<int, std::shared_ptr<tbe::Executor>> pools;
  std::shared_ptr<tbe::Executor>& pool = pools[threads];
  if (pool == nullptr) pool = tbe::NewThreadPool(threads).value();
  tbe::bench::MoveBytes(*pool, absl::MakeSpan(segments, count), out, out_bytes, variant);
}
