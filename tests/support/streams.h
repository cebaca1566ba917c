// CUDA's streams and graphs, for tests that are also built without the toolkit. There, only what
// is said to work on the CPU may be used.
#pragma once

#include <cstdint>
#include <future>
#include <memory>

#include "absl/functional/function_ref.h"
#include "tests/support/backend.h"

namespace tbe::test {

// A stream that does not synchronize with the default one, unless `blocking`. Null on the CPU.
class OwnStream {
 public:
  OwnStream() : OwnStream(Device::kGpu) {}
  explicit OwnStream(Device device, bool blocking = false);

  Stream get() const { return stream_.get(); }

 private:
  std::shared_ptr<CUstream_st> stream_;
};

// In the strictest mode of capture, where an allocation or a synchronization is an error.
class Graph {
 public:
  Graph(Stream stream, absl::FunctionRef<absl::Status()> work);

  void Replay(Stream stream) const;

 private:
  std::shared_ptr<void> graph_;
};

// Holds a stream up while it lives. If the host waits for that stream meanwhile, the hold gives way
// and the test fails, rather than hang.
class StreamHold {
 public:
  explicit StreamHold(Stream stream);
  StreamHold(const StreamHold&) = delete;
  StreamHold& operator=(const StreamHold&) = delete;
  ~StreamHold() { over_.set_value(); }

 private:
  std::promise<void> over_;
};

void Synchronize(Stream stream);

// By all processes.
int64_t GpuBytesInUse();

}  // namespace tbe::test
