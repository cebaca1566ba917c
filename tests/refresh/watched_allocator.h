// Memory that tells what is still allocated, fails on demand, and shows a use after Free.
#pragma once

#include <cstdint>
#include <map>
#include <mutex>
#include <vector>

#include "tests/support/backend.h"

namespace tbe::test {

// A freed block is overwritten and never used again. On a GPU, blocks are cut from large ones and
// kept to the end, as cudaFree would wait for the lookups in flight and so hide a Free too early.
class WatchedAllocator : public Allocator {
 public:
  explicit WatchedAllocator(Device device);
  ~WatchedAllocator() override;

  void* Allocate(int64_t bytes) override;
  void Free(void* data, int64_t bytes) override;

  // Whether the address is within a block that has not been freed.
  bool Holds(const void* address) const;
  int64_t live_bytes() const;

  // Lets `successes` more allocations succeed, and fails the next one only.
  void FailAfter(int successes);

  // Tells whether that one has come, and calls it off otherwise.
  bool StopFailing();

 private:
  const Engine& source_;
  mutable std::mutex mutex_;
  std::vector<Buffer> chunks_;
  int64_t used_of_chunk_ = 0;
  std::map<const uint8_t*, int64_t> blocks_;
  int64_t successes_left_ = INT64_MAX;
};

}  // namespace tbe::test
