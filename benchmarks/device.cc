#include "benchmarks/device.h"

#include <algorithm>

namespace tbe::bench {
namespace {

class Host final : public Device {
 public:
  std::optional<int> gpu() const override { return std::nullopt; }
  absl::StatusOr<Buffer> Allocate(int64_t bytes) override { return Buffer::Allocate(bytes); }

  void FillRows(const RowSource& source, int64_t rows, uint8_t* to) override {
    const RowSource local = source;  // which the stores cannot alias
    for (int64_t row = 0; row < rows; ++row) local.StoreRow(row, to + row * local.row_bytes);
  }

  void FillIds(const IdSource& source, int64_t count, int32_t* to) override {
    for (int64_t i = 0; i < count; ++i) to[i] = source.Id(i);
  }

  absl::Status Copy(void* to, const void* from, int64_t bytes) override {
    std::copy_n(static_cast<const char*>(from), bytes, static_cast<char*>(to));
    return absl::OkStatus();
  }

  absl::Status Finish() override { return absl::OkStatus(); }
};

}  // namespace

Device& HostDevice() {
  static Host host;
  return host;
}

}  // namespace tbe::bench
