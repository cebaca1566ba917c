// Moving whole tables, a piece at a time, so that no step needs a second copy. Not for users.
#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "tbe/model.h"

namespace tbe {

// A blocking copy out of a GPU's memory.
using CopyBytes = std::function<absl::Status(void* to, const void* from, int64_t bytes)>;

// Shares the rows out among a few threads, in the pieces that a model file checksums. `scratch` is
// the thread's own.
absl::Status ForEachPieceOfRows(
    const TableLayout& table,
    absl::FunctionRef<absl::Status(int64_t first, int64_t count, std::vector<uint8_t>& scratch)>
        work);

// Copies rows between two strides, and leaves the padding as it is.
void Restride(const uint8_t* from, int from_stride, uint8_t* to, int to_stride, int64_t rows,
              int row_bytes);

// The table with its remap in `remap`, which it then keeps alive.
Table WithRemapIn(Table table, const Buffer& remap);

// A table on a GPU as one that the host can `read`, without padding. Other tables stay as they are.
absl::StatusOr<Table> Readable(const Table& table, const CopyBytes& copy);

// Reads the tables that have `read` into host memory. The others stay as they are.
absl::StatusOr<std::vector<Table>> ReadIntoHost(std::vector<Table> tables,
                                                const std::shared_ptr<Allocator>& allocator);

// A keyed table with room for `capacity` keys: itself if it has that, or else one to `read`.
absl::StatusOr<Table> WithCapacity(const Table& table, int64_t capacity, const CopyBytes& copy);

// The table's remap in host memory. `storage` receives the copy of one that is on a GPU.
absl::StatusOr<Remap> RemapOnHost(const Table& table, const CopyBytes& copy, Buffer& storage);

}  // namespace tbe
