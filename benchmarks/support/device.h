// A Device allocates memory and fills it with random rows and ids, on the host or on a GPU. It lets
// the same code set up a workload for either engine.
#pragma once

#include <cstdint>
#include <optional>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "benchmarks/support/synthetic.h"
#include "tbe/memory.h"

namespace tbe::bench {

class Device {
 public:
  virtual ~Device() = default;

  virtual std::optional<int> gpu() const = 0;
  virtual absl::StatusOr<Buffer> Allocate(int64_t bytes) = 0;

  // These two may return before their work is done. Copy and Finish wait for that work, and Finish
  // reports its failures.
  virtual void FillRows(const RandomRows& source, int64_t rows, uint8_t* to) = 0;
  virtual void FillIds(const IdSource& source, int64_t count, int32_t* to) = 0;

  virtual absl::Status Copy(void* to, const void* from, int64_t bytes) = 0;
  virtual absl::Status Finish() = 0;
};

Device& HostDevice();

}  // namespace tbe::bench
