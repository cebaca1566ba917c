#include "cuda/scratch.h"

#include <algorithm>
#include <new>
#include <vector>

#include "cuda/launch_shape.h"
#include "tbe/status_macros.h"

namespace tbe::cuda {
namespace {

std::vector<DeviceFeature> DescribeFeatures(const Plan& plan) {
  std::vector<DeviceFeature> features;
  int32_t span = 0;
  for (const PlannedFeature& feature : plan.features()) {
    const RowShape shape = RowShape::Of(feature.layout);
    if (!features.empty() && !features.back().shape.Covers(shape)) ++span;
    const TableLayout& table = feature.layout;
    const int64_t plain_rows = table.remap.kind == Remap::Kind::kNone ? table.rows : 0;
    features.push_back({shape, GroupShapeOf(table.format, table.dim, shape.whole_octets, false),
                        GroupShapeOf(table.format, table.dim, shape.whole_octets, true), table,
                        static_cast<uint32_t>(std::min<int64_t>(plain_rows, INT32_MAX)),
                        feature.column, span, feature.pooling == Pooling::kMean});
  }
  return features;
}

// Lays parts out one after another, so that one allocation holds them.
class Parts {
 public:
  template <typename T>
  int64_t Add(int64_t count) {
    const int64_t start = bytes_;
    bytes_ += (count * int64_t{sizeof(T)} + Allocator::kAlignment - 1) & -Allocator::kAlignment;
    return start;
  }
  int64_t bytes() const { return bytes_; }

 private:
  int64_t bytes_ = 0;
};

}  // namespace

absl::StatusOr<Scratch> Scratch::Create(const Gpu& gpu, const Plan& plan,
                                        const ContextOptions& options) {
  const ScopedSetup setup(gpu.device);
  TBE_RETURN_IF_ERROR(setup.status());
  Scratch scratch;
  const RequestShape largest = {0, static_cast<int32_t>(options.max_bags), 0, false};
  TBE_RETURN_IF_ERROR(
      ToStatus(ScanLengths(nullptr, scratch.scan_temp_bytes, largest, {}, nullptr, nullptr),
               "size the scan of lengths"));
  const int64_t slots = LongBagScratch::FirstSlot(options.max_ids);
  const int sums_per_slot = OctetCount(plan.max_dim()) * kOctet;
  const int slices = (OctetCount(plan.max_dim()) + 31) / 32;

  Parts parts;
  const int64_t ledger = parts.Add<Ledger>(1);
  const int64_t features = parts.Add<DeviceFeature>(plan.feature_count());
  const int64_t zero_row = parts.Add<float>(sums_per_slot + kOctet);  // room for any format
  const int64_t arrivals = parts.Add<uint32_t>(slots * slices);
  const int64_t sums = parts.Add<float>(slots * sums_per_slot);
  const int64_t offsets = parts.Add<uint32_t>(options.max_bags + 1);
  const int64_t scan_temp = parts.Add<uint8_t>(static_cast<int64_t>(scratch.scan_temp_bytes));
  TBE_ASSIGN_OR_RETURN(scratch.on_gpu, gpu.Allocate(parts.bytes()));
  uint8_t* base = scratch.on_gpu.data();
  scratch.ledger = reinterpret_cast<Ledger*>(base + ledger);
  scratch.features = reinterpret_cast<DeviceFeature*>(base + features);
  scratch.zero_row = base + zero_row;
  scratch.long_bags = {reinterpret_cast<float*>(base + sums),
                       reinterpret_cast<uint32_t*>(base + arrivals), sums_per_slot, slices};
  scratch.offsets = reinterpret_cast<uint32_t*>(base + offsets);
  scratch.scan_temp = base + scan_temp;

  TBE_ASSIGN_OR_RETURN(scratch.on_host,
                       Buffer::Allocate(sizeof(Mailbox), PinnedAllocator(gpu.device)));
  scratch.mailbox = new (scratch.on_host.data()) Mailbox{};

  // A scan of nothing loads CUB's kernels, which the first lookup then need not do.
  TBE_RETURN_IF_ERROR(ToStatus(ScanLengths(scratch.scan_temp, scratch.scan_temp_bytes, {}, {},
                                           scratch.offsets, cudaStreamPerThread),
                               "load the scan of lengths"));
  const Ledger empty;
  const std::vector<DeviceFeature> described = DescribeFeatures(plan);
  TBE_RETURN_IF_ERROR(gpu.Copy(scratch.ledger, &empty, sizeof(empty)));
  TBE_RETURN_IF_ERROR(gpu.Copy(scratch.features, described.data(),
                               plan.feature_count() * int64_t{sizeof(DeviceFeature)}));
  TBE_RETURN_IF_ERROR(gpu.Zero(base + zero_row, sums - zero_row));
  return scratch;
}

}  // namespace tbe::cuda
