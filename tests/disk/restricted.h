// These functions make the kernel refuse system calls as a container or a file system would.
#pragma once

#include <string>
#include <vector>

#include "absl/functional/function_ref.h"
#include "tbe/device/select.h"

namespace tbe::test {

struct Refusals {
  bool io_uring = false;  // No ring can be set up.
  bool direct = false;    // No file can be opened with O_DIRECT.
  bool reads = false;     // pread fails with EIO.
};

// Runs `work` on a new thread with a seccomp filter. The threads that it starts inherit the filter.
void WithRefusals(const Refusals& refusals, absl::FunctionRef<void()> work);

// The threads that Run starts, and those that they start, hang in each read for as long as this
// object lives. That is so for pread and for io_uring alike.
class HungReads {
 public:
  HungReads() = default;
  HungReads(const HungReads&) = delete;
  HungReads& operator=(const HungReads&) = delete;
  ~HungReads();

  void Run(absl::FunctionRef<void()> work);

 private:
  std::vector<int> listeners_;
};

// Tells whether this machine lets the tests use io_uring at all.
bool HasIoUring();

Model Streamed(const std::string& path, bool verify = true);

}  // namespace tbe::test
