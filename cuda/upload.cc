#include "cuda/upload.h"

#include <algorithm>
#include <cstring>
#include <vector>

#include "cuda/record.h"
#include "tbe/status_macros.h"

namespace tbe::cuda {
namespace {

// Rows are padded to whole octets where that costs at most a third more. Those for which it costs
// more are so narrow that reading them unaligned takes few more loads.
int StrideOnGpu(const TableLayout& table) {
  const int padded = WholeOctetStride(table.format, table.dim);
  return 3 * padded <= 4 * table.row_bytes() ? padded : table.row_bytes();
}

absl::Status CopyRows(const Gpu& gpu, const TableLayout& from, uint8_t* to, int stride) {
  if (stride == from.stride) return gpu.Copy(to, from.data, from.bytes());
  constexpr int64_t kChunkBytes = 16 << 20;
  const int64_t chunk_rows = std::min(kChunkBytes / stride, from.rows);
  std::vector<uint8_t> chunk(chunk_rows * stride);
  for (int64_t first = 0; first < from.rows; first += chunk_rows) {
    const int64_t count = std::min(chunk_rows, from.rows - first);
    for (int64_t i = 0; i < count; ++i) {
      std::memcpy(&chunk[i * stride], from.row(first + i), from.row_bytes());
    }
    TBE_RETURN_IF_ERROR(gpu.Copy(to + first * stride, chunk.data(), count * stride));
  }
  return absl::OkStatus();
}

absl::Status CheckInPlace(const Gpu& gpu, const Table& table) {
  if (table.gpu != gpu.device) {
    return InvalidArgument("it is on GPU ", *table.gpu, ", not on GPU ", gpu.device);
  }
  const ScopedDevice current(gpu.device);
  TBE_RETURN_IF_ERROR(current.status());
  const TableLayout& layout = table.layout;
  if (layout.bytes() != 0) TBE_RETURN_IF_ERROR(gpu.CheckReachable(layout.data, "its rows"));
  if (layout.remap.bytes() != 0) return gpu.CheckReachable(layout.remap.data, "its remap");
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<Table> UploadTable(const Gpu& gpu, const Table& table) {
  if (table.gpu) {
    TBE_RETURN_IF_ERROR(CheckInPlace(gpu, table));
    return table;
  }
  TableLayout layout = table.layout;
  layout.stride = StrideOnGpu(layout);
  const int64_t remap_start =
      (layout.bytes() + alignof(RemapSlot) - 1) & -int64_t{alignof(RemapSlot)};
  TBE_ASSIGN_OR_RETURN(const Buffer memory, gpu.Allocate(remap_start + layout.remap.bytes()));
  TBE_RETURN_IF_ERROR(CopyRows(gpu, table.layout, memory.data(), layout.stride));
  TBE_RETURN_IF_ERROR(
      gpu.Copy(memory.data() + remap_start, layout.remap.data, layout.remap.bytes()));
  layout.data = memory.data();
  layout.remap.data = memory.data() + remap_start;
  return Table{table.name, layout, memory.owner(), gpu.device};
}

}  // namespace tbe::cuda
