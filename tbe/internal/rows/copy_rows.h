// These functions copy whole tables between files, host memory and GPUs. They move a piece at a
// time, so that no step needs a second copy of a table.
#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "tbe/model.h"

namespace tbe {

// A CopyBytes copies out of a GPU's memory, and blocks until the bytes have arrived.
using CopyBytes = std::function<absl::Status(void* to, const void* from, int64_t bytes)>;

// Shares the rows out among a few threads, in the pieces that a model file checksums. Each thread
// has a `scratch` of its own. If `work` mostly waits for direct reads, pass `keeps_disk_busy`, and
// there are more threads.
absl::Status ForEachPieceOfRows(
    const TableLayout& table,
    absl::FunctionRef<absl::Status(int64_t first, int64_t count, std::vector<uint8_t>& scratch)>
        work,
    bool keeps_disk_busy = false);

// Copies rows from one stride to another, and leaves the padding as it is.
void Restride(const uint8_t* from, int from_stride, uint8_t* to, int to_stride, int64_t rows,
              int row_bytes);

// Returns the table with its remap in `remap`, which the table then keeps alive.
Table WithRemapIn(Table table, const Buffer& remap);

// Turns a table on a GPU into one that the host can `read`, without padding. It returns other
// tables as they are.
absl::StatusOr<Table> Readable(const Table& table, const CopyBytes& copy);

// Turns a table in any memory into one with `read`, so that an engine copies its rows. Reading
// fails once an update has changed them. No update may run during this call. Remote tables stay
// remote.
absl::StatusOr<Table> Streamed(const Table& table, const CopyBytes& copy);

// Reads the tables that have `read` into host memory. The others stay as they are.
absl::StatusOr<std::vector<Table>> ReadIntoHost(std::vector<Table> tables,
                                                const std::shared_ptr<Allocator>& allocator);

// Returns a keyed table with room for `capacity` keys. That is the table itself if it has the room,
// and otherwise a larger one with `read`.
absl::StatusOr<Table> WithCapacity(const Table& table, int64_t capacity, const CopyBytes& copy);

// Returns the table's remap in host memory. If it is on a GPU, `storage` receives a copy of it.
absl::StatusOr<Remap> RemapOnHost(const Table& table, const CopyBytes& copy, Buffer& storage);

}  // namespace tbe
