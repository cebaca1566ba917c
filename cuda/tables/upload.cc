#include "cuda/tables/upload.h"

#include <algorithm>
#include <memory>
#include <vector>

#include "tbe/internal/rows/copy_rows.h"
#include "tbe/internal/rows/write_lock.h"
#include "tbe/row_source.h"
#include "tbe/status_macros.h"

namespace tbe::cuda {
namespace {

int64_t RemapStart(const TableLayout& table) {
  return (table.rows * GpuStride(table.format, table.dim) + alignof(RemapSlot) - 1) &
         -int64_t{alignof(RemapSlot)};
}

absl::Status CopyRows(const Gpu& gpu, const Table& table, uint8_t* to, int stride) {
  const TableLayout& from = table.layout;
  return ForEachPieceOfRows(from, [&](int64_t first, int64_t count, std::vector<uint8_t>& scratch) {
    const int64_t read_bytes = table.in_memory() ? 0 : count * from.stride;
    scratch.resize(read_bytes + (stride != from.stride ? count * stride : 0));
    if (read_bytes != 0) TBE_RETURN_IF_ERROR(ReadRows(table, first, count, scratch.data()));
    const uint8_t* rows = read_bytes != 0 ? scratch.data() : from.row(static_cast<uint32_t>(first));
    if (stride != from.stride) {
      uint8_t* padded = scratch.data() + read_bytes;
      std::fill_n(padded, count * stride, 0);
      Restride(rows, from.stride, padded, stride, count, from.row_bytes());
      rows = padded;
    }
    return gpu.Copy(to + first * stride, rows, count * stride);
  });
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

int64_t BytesOnGpu(const Table& table) {
  const TableLayout& layout = table.layout;
  return (table.gpu ? layout.bytes() : RemapStart(layout)) + layout.remap.bytes();
}

absl::StatusOr<Table> UploadTable(const Gpu& gpu, const Table& table) {
  if (table.gpu) {
    TBE_RETURN_IF_ERROR(CheckInPlace(gpu, table));
    return table;
  }
  const TraceRange range("tbe upload");
  TableLayout layout = table.layout;
  layout.stride = GpuStride(layout.format, layout.dim);
  const int64_t remap_start = RemapStart(layout);
  TBE_ASSIGN_OR_RETURN(const Buffer memory, gpu.Allocate(BytesOnGpu(table)));
  TBE_RETURN_IF_ERROR(CopyRows(gpu, table, memory.data(), layout.stride));
  TBE_RETURN_IF_ERROR(
      gpu.Copy(memory.data() + remap_start, layout.remap.data, layout.remap.bytes()));
  layout.data = memory.data();
  layout.remap.data = memory.data() + remap_start;
  return Table{table.name, layout, memory.owner(), gpu.device, {std::make_shared<WriteLock>()}};
}

}  // namespace tbe::cuda
