// This file implements the Device that sets up a workload in host memory.
#include "benchmarks/support/device.h"

#include <algorithm>
#include <utility>

#include "tbe/executor.h"
#include "tbe/internal/util/parallel.h"

namespace tbe::bench {
namespace {

class Host final : public Device {
 public:
  std::optional<int> gpu() const override { return std::nullopt; }
  absl::StatusOr<Buffer> Allocate(int64_t bytes) override { return Buffer::Allocate(bytes); }

  void FillRows(const RandomRows& source, int64_t rows, uint8_t* to) override {
    constexpr int64_t kPieceBytes = 16 << 20;  // so that two threads seldom touch one huge page
    const int64_t step = kPieceBytes / source.row_bytes;
    const auto fill = [&](int64_t piece, int /*worker*/) {
      // The compiler knows that the stores below cannot change this copy.
      const RandomRows local = source;
      const int64_t end = std::min(rows, (piece + 1) * step);
      for (int64_t row = piece * step; row < end; ++row) {
        local.StoreRow(row, to + row * local.row_bytes);
      }
      return absl::OkStatus();
    };
    const auto pool = NewThreadPool();
    status_.Update(pool.ok() ? ForEachPiece(**pool, (rows + step - 1) / step, fill)
                             : pool.status());
  }

  void FillIds(const IdSource& source, int64_t count, int32_t* to) override {
    for (int64_t i = 0; i < count; ++i) to[i] = source.Id(i);
  }

  absl::Status Copy(void* to, const void* from, int64_t bytes) override {
    std::copy_n(static_cast<const char*>(from), bytes, static_cast<char*>(to));
    return absl::OkStatus();
  }

  absl::Status Finish() override { return std::exchange(status_, absl::OkStatus()); }

 private:
  absl::Status status_;
};

}  // namespace

Device& HostDevice() {
  static Host host;
  return host;
}

}  // namespace tbe::bench
