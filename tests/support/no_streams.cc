// tests/support/streams.h in a build without CUDA, where the tests that need it are skipped.
#include "tests/support/streams.h"

namespace tbe::test {
namespace {

void FailForLackOfCuda() { ADD_FAILURE() << "this build has no CUDA"; }

}  // namespace

OwnStream::OwnStream(Device device, bool /*blocking*/) {
  if (device == Device::kGpu) FailForLackOfCuda();
}

Graph::Graph(Stream /*stream*/, absl::FunctionRef<absl::Status()> /*work*/) { FailForLackOfCuda(); }

void Graph::Replay(Stream /*stream*/) const { FailForLackOfCuda(); }

StreamHold::StreamHold(Stream /*stream*/) { FailForLackOfCuda(); }

void Synchronize(Stream /*stream*/) {}

int64_t GpuBytesInUse() { return 0; }

}  // namespace tbe::test
