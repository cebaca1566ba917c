// This file has TableLayout, which says where a table's rows are in memory and how an id leads to
// its row. The quantizer, the model file, the CPU and the GPU all use this one description.
//
// Everything here is a view that owns nothing, and needs neither Abseil nor CUDA. Whoever makes a
// layout keeps its memory alive. The functions only read, so any threads may call them at once.
#pragma once

#include <cstdint>
#include <type_traits>

#include "tbe/quant/format.h"

namespace tbe {

// This id stands for a row that has been pruned. It adds nothing to a bag, and it gives a row of
// zeros in a sequence.
inline constexpr int64_t kPrunedId = -1;

// A row's number always fits 32 bits, though its offset in bytes may not. The greatest value is set
// aside to mean that there is no row.
inline constexpr uint32_t kNoRow = 0xFFFFFFFF;
inline constexpr int64_t kMaxRows = kNoRow;

// A RemapSlot is one entry of a hash remap. The search for an id begins at slot `HashOfId(id) %
// size`, and goes on slot by slot until it finds the id or a free slot.
struct alignas(16) RemapSlot {
  int64_t id;  // kPrunedId in a free slot
  int64_t row;
};

// Returns the hash of an id, which is the 64-bit finalizer of MurmurHash3.
TBE_HOST_DEVICE constexpr uint64_t HashOfId(int64_t id) {
  auto hash = static_cast<uint64_t>(id);
  hash = (hash ^ (hash >> 33)) * 0xFF51AFD7ED558CCD;
  hash = (hash ^ (hash >> 33)) * 0xC4CEB9FE1A85EC53;
  return hash ^ (hash >> 33);
}

// A Remap turns the ids of a table into row numbers. A table needs one if rows have been pruned
// from it, or if its ids are arbitrary keys.
struct Remap {
  enum class Kind : uint8_t {
    kNone,   // An id is its own row number.
    kArray,  // `data` has `size` uint32_t values. `data[id]` is the id's row number, or kNoRow.
    kHash,   // `data` has `size` RemapSlots, a power of two. Every id is valid.
  };

  Kind kind = Kind::kNone;
  int64_t size = 0;
  const void* data = nullptr;

  // In a lookup, a key that a hash remap has no row for reads this row. With kNoRow it gives zeros.
  uint32_t default_row = kNoRow;

  TBE_HOST_DEVICE constexpr int64_t bytes() const {
    return size * static_cast<int64_t>(kind == Kind::kHash ? sizeof(RemapSlot) : sizeof(uint32_t));
  }

  // Returns the address at which the search for `id` begins, so that the caller can prefetch it.
  // The kind must not be kNone. Any id is safe, even a bad one.
  TBE_HOST_DEVICE const void* EntryOf(int64_t id) const {
    if (kind == Kind::kHash)
      return static_cast<const RemapSlot*>(data) + (HashOfId(id) & (size - 1));
    return static_cast<const uint32_t*>(data) + (id >= 0 && id < size ? id : 0);
  }
};

// A TableLayout describes the rows of one table. Each has `dim` elements in the given format.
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

  // The valid ids are kPrunedId and those that, read as unsigned, are less than this.
  TBE_HOST_DEVICE constexpr uint64_t id_limit() const {
    if (remap.kind == Remap::Kind::kHash) return UINT64_MAX;
    return remap.kind == Remap::Kind::kArray ? remap.size : rows;
  }
};
static_assert(std::is_trivially_copyable_v<TableLayout>);

// Returns whether `id` is out of the table's range. A valid id that the remap has no row for is not
// bad.
TBE_HOST_DEVICE constexpr bool IsBadId(const TableLayout& table, int64_t id) {
  return static_cast<uint64_t>(id) >= table.id_limit() && id != kPrunedId;
}

// Returns the number of the row that `id` stands for. It returns kNoRow for kPrunedId, for a bad
// id, and for an id that the remap has no row for, even if it has a default row. Whatever the remap
// holds, it never returns a row that the table lacks.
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
