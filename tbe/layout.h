// The layout descriptor: where a table's rows are. The quantizer, the file, the CPU and the GPU
// all read this one. It is trivially copyable, owns nothing, and needs neither Abseil nor CUDA.
#pragma once

#include <cstdint>
#include <type_traits>

#include "tbe/quant/format.h"

namespace tbe {

// The id of a pruned row: it adds nothing to a bag, and is a row of zeros in a sequence.
inline constexpr int64_t kPrunedId = -1;

// Row numbers fit 32 bits; byte offsets do not.
inline constexpr uint32_t kNoRow = 0xFFFFFFFF;
inline constexpr int64_t kMaxRows = kNoRow;

// A slot of a hash remap. Probing is linear, from `HashOfId(id) % capacity`.
struct alignas(16) RemapSlot {
  int64_t id;  // kPrunedId in a free slot
  int64_t row;
};

// The 64-bit finalizer of MurmurHash3.
TBE_HOST_DEVICE constexpr uint64_t HashOfId(int64_t id) {
  auto hash = static_cast<uint64_t>(id);
  hash = (hash ^ (hash >> 33)) * 0xFF51AFD7ED558CCD;
  hash = (hash ^ (hash >> 33)) * 0xC4CEB9FE1A85EC53;
  return hash ^ (hash >> 33);
}

// How the ids of a pruned table become row numbers.
struct Remap {
  enum class Kind : uint8_t {
    kNone,   // an id is its row number
    kArray,  // `size` uint32_t row numbers, or kNoRow, indexed by id
    kHash,   // `size` RemapSlots, a power of two; every id from 0 up is valid
  };

  Kind kind = Kind::kNone;
  int64_t size = 0;
  const void* data = nullptr;

  TBE_HOST_DEVICE constexpr int64_t bytes() const {
    return size * static_cast<int64_t>(kind == Kind::kHash ? sizeof(RemapSlot) : sizeof(uint32_t));
  }

  // Where the search for `id` begins, for a prefetch. There is a remap, and any id will do.
  const void* EntryOf(int64_t id) const {
    if (kind == Kind::kHash)
      return static_cast<const RemapSlot*>(data) + (HashOfId(id) & (size - 1));
    return static_cast<const uint32_t*>(data) + (id >= 0 && id < size ? id : 0);
  }
};

struct TableLayout {
  const uint8_t* data = nullptr;  // `rows * stride` bytes, at any address
  int64_t rows = 0;
  int32_t dim = 0;
  int32_t stride = 0;  // bytes from a row to the next: at least RowBytes(format, dim)
  RowFormat format = RowFormat::kInt4;
  Remap remap = {};

  TBE_HOST_DEVICE constexpr int64_t bytes() const { return rows * stride; }
  TBE_HOST_DEVICE constexpr int row_bytes() const { return RowBytes(format, dim); }
  TBE_HOST_DEVICE constexpr const uint8_t* row(uint32_t number) const {
    return data + int64_t{number} * stride;
  }

  // The valid ids are kPrunedId and those from 0 up to, but not including, this one.
  TBE_HOST_DEVICE constexpr uint64_t id_limit() const {
    if (remap.kind == Remap::Kind::kHash) return uint64_t{1} << 63;
    return remap.kind == Remap::Kind::kArray ? remap.size : rows;
  }
};
static_assert(std::is_trivially_copyable_v<TableLayout>);

TBE_HOST_DEVICE constexpr bool IsBadId(const TableLayout& table, int64_t id) {
  return static_cast<uint64_t>(id) >= table.id_limit() && id != kPrunedId;
}

// The one step from an id to its row. Gives kNoRow for a pruned id, a bad id and a remap's miss,
// and never a row that the table lacks, whatever the remap holds.
TBE_HOST_DEVICE inline uint32_t FindRow(const TableLayout& table, int64_t id) {
  if (static_cast<uint64_t>(id) >= table.id_limit()) return kNoRow;
  if (table.remap.kind == Remap::Kind::kNone) return static_cast<uint32_t>(id);
  uint64_t row = kNoRow;
  if (table.remap.kind == Remap::Kind::kArray) {
    row = static_cast<const uint32_t*>(table.remap.data)[id];
  } else {
    const uint64_t mask = table.remap.size - 1;
    const uint64_t first = HashOfId(id);
    for (uint64_t probe = 0; probe <= mask; ++probe) {
      const RemapSlot slot =
          static_cast<const RemapSlot*>(table.remap.data)[(first + probe) & mask];
      if (slot.id == id) row = slot.row;
      if (slot.id == id || slot.id == kPrunedId) break;
    }
  }
  return row < static_cast<uint64_t>(table.rows) ? static_cast<uint32_t>(row) : kNoRow;
}

}  // namespace tbe
