#include "cuda/scratch.h"

#include <new>

#include "tbe/status_macros.h"

namespace tbe::cuda {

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
  const int64_t tallies = parts.Add<Tally>(plan.feature_count() + 1);
  const int64_t arrivals = parts.Add<uint32_t>(slots * slices);
  const int64_t sums = parts.Add<float>(slots * sums_per_slot);
  const int64_t offsets = parts.Add<uint32_t>(options.max_bags + 1);
  const int64_t scan_temp = parts.Add<uint8_t>(static_cast<int64_t>(scratch.scan_temp_bytes));
  TBE_ASSIGN_OR_RETURN(scratch.on_gpu, gpu.Allocate(parts.bytes()));
  uint8_t* base = scratch.on_gpu.data();
  scratch.ledger = reinterpret_cast<Ledger*>(base + ledger);
  scratch.features = reinterpret_cast<DeviceFeature*>(base + features);
  scratch.zero_row = base + zero_row;
  scratch.tallies = reinterpret_cast<Tally*>(base + tallies);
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
  TBE_RETURN_IF_ERROR(gpu.Copy(scratch.ledger, &empty, sizeof(empty)));
  TBE_RETURN_IF_ERROR(gpu.Zero(base + zero_row, sums - zero_row));
  return scratch;
}

}  // namespace tbe::cuda
