// What setting up a workload needs of a device.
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

  // These two may be queued. Copy and Finish wait for them, and Finish reports their failures.
  virtual void FillRows(const RandomRows& source, int64_t rows, uint8_t* to) = 0;
  virtual void FillIds(const IdSource& source, int64_t count, int32_t* to) = 0;

  virtual absl::Status Copy(void* to, const void* from, int64_t bytes) = 0;
  virtual absl::Status Finish() = 0;
};

Device& HostDevice();

}  // namespace tbe::bench
