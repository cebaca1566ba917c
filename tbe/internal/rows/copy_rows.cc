#include "tbe/internal/rows/copy_rows.h"

#include <algorithm>
#include <cstring>
#include <utility>

#include "tbe/executor.h"
#include "tbe/internal/rows/host_allocation.h"
#include "tbe/internal/rows/write_lock.h"
#include "tbe/internal/util/parallel.h"
#include "tbe/internal/versions/key_index.h"
#include "tbe/row_source.h"
#include "tbe/status_macros.h"

namespace tbe {
namespace {

// Returns a table of this name and shape whose rows come from `read`. It keeps nothing else alive.
Table ToBeRead(const Table& like, decltype(Table::read) read) {
  Table table = {like.name, like.layout};
  table.layout.data = nullptr;
  table.read = std::move(read);
  return table;
}

}  // namespace

absl::Status ForEachPieceOfRows(
    const TableLayout& table,
    absl::FunctionRef<absl::Status(int64_t, int64_t, std::vector<uint8_t>&)> work,
    bool keeps_disk_busy) {
  // Few threads leave the other cores to lookups. Threads that wait for a disk need no core each.
  const int64_t most_threads = keeps_disk_busy ? 8 : 4;
  const int64_t step = RowsPerPiece(table.stride);
  const int64_t pieces = (table.rows + step - 1) / step;
  const auto wanted = static_cast<int>(std::clamp<int64_t>(pieces / 2, 1, most_threads));
  // UsableCores reads several files, which takes longer than a small table does.
  const int threads = wanted > 1 && !keeps_disk_busy ? std::min(wanted, UsableCores()) : wanted;
  TBE_ASSIGN_OR_RETURN(const auto pool, NewThreadPool(threads));
  std::vector<std::vector<uint8_t>> scratch(threads);
  return ForEachPiece(*pool, pieces, [&](int64_t piece, int worker) {
    return work(piece * step, std::min(step, table.rows - piece * step), scratch[worker]);
  });
}

void Restride(const uint8_t* from, int from_stride, uint8_t* to, int to_stride, int64_t rows,
              int row_bytes) {
  for (int64_t i = 0; i < rows; ++i) {
    std::memcpy(to + i * to_stride, from + i * from_stride, row_bytes);
  }
}

Table WithRemapIn(Table table, const Buffer& remap) {
  table.layout.remap.data = remap.data();
  table.owner = JoinOwners(table.owner, remap.owner());
  return table;
}

absl::StatusOr<Remap> RemapOnHost(const Table& table, const CopyBytes& copy, Buffer& storage) {
  Remap remap = table.layout.remap;
  if (!table.gpu || remap.kind == Remap::Kind::kNone) return remap;
  TBE_ASSIGN_OR_RETURN(storage, Buffer::Allocate(remap.bytes()));
  TBE_RETURN_IF_ERROR(copy(storage.data(), remap.data, remap.bytes()));
  remap.data = storage.data();
  return remap;
}

absl::StatusOr<Table> Readable(const Table& table, const CopyBytes& copy) {
  if (!table.gpu) return table;
  Table readable = ToBeRead(table, [table, copy](int64_t first, int64_t count, uint8_t* out) {
    const TableLayout& layout = table.layout;
    const uint8_t* from = layout.row(static_cast<uint32_t>(first));
    if (layout.stride == layout.row_bytes()) return copy(out, from, count * layout.stride);
    std::vector<uint8_t> padded(count * layout.stride);
    TBE_RETURN_IF_ERROR(copy(padded.data(), from, count * layout.stride));
    Restride(padded.data(), layout.stride, out, layout.row_bytes(), count, layout.row_bytes());
    return absl::OkStatus();
  });
  readable.layout.stride = table.layout.row_bytes();
  Buffer remap;
  TBE_RETURN_IF_ERROR(RemapOnHost(table, copy, remap).status());
  return WithRemapIn(std::move(readable), remap);
}

absl::StatusOr<Table> Streamed(const Table& table, const CopyBytes& copy) {
  if (!table.in_memory()) return table;
  TBE_ASSIGN_OR_RETURN(const Table readable, Readable(table, copy));
  const WriteLock* lock = table.internal.write_lock.get();
  const int64_t updates = lock != nullptr ? lock->updates.load() : 0;
  Table streamed = ToBeRead(readable, [=](int64_t first, int64_t count, uint8_t* out) {
    const ReadLocks unchanging({&table, 1});
    if (lock == nullptr || lock->updates == updates) return ReadRows(readable, first, count, out);
    return absl::AbortedError("an update changed the engine's rows while they were being copied");
  });
  const Remap& remap = readable.layout.remap;
  if (table.gpu || remap.bytes() == 0) return streamed;  // Readable has copied a GPU's remap.
  TBE_ASSIGN_OR_RETURN(const Buffer own, Buffer::Allocate(remap.bytes()));
  std::memcpy(own.data(), remap.data, remap.bytes());
  return WithRemapIn(std::move(streamed), own);
}

absl::StatusOr<std::vector<Table>> ReadIntoHost(std::vector<Table> tables,
                                                const std::shared_ptr<Allocator>& allocator) {
  std::vector<int64_t> sizes;
  for (const Table& table : tables) {
    if (table.read == nullptr) continue;
    sizes.insert(sizes.end(), {table.layout.bytes(), table.layout.remap.bytes()});
  }
  TBE_ASSIGN_OR_RETURN(const std::vector<Allocation> memory, AllocateToFill(sizes, allocator));
  auto next = memory.begin();
  for (Table& table : tables) {
    if (table.read == nullptr) continue;
    const Allocation& rows = *next++;
    const Allocation& remap = *next++;
    TableLayout layout = table.layout;
    const auto read = [&](int64_t first, int64_t count, std::vector<uint8_t>& /*scratch*/) {
      return table.read(first, count, rows.data + first * layout.stride);
    };
    TBE_RETURN_IF_ERROR(Within(ForEachPieceOfRows(layout, read), "table ", Quoted(table.name)));
    layout.data = rows.data;
    std::shared_ptr<const void> owner = rows.owner;
    if (layout.remap.bytes() != 0) {
      // The remap is copied too, because updates write to it and other engines may have this table.
      layout.remap.data = std::memcpy(remap.data, layout.remap.data, layout.remap.bytes());
      owner = JoinOwners(rows.owner, remap.owner);
    }
    table = {table.name, layout, owner, std::nullopt, {std::make_shared<WriteLock>()}};
  }
  return tables;
}

absl::StatusOr<Table> WithCapacity(const Table& table, int64_t capacity, const CopyBytes& copy) {
  if (table.layout.remap.kind != Remap::Kind::kHash) {
    return InvalidArgument("it has a capacity, but is no keyed table");
  }
  if (table.source != nullptr) return InvalidArgument("it has a capacity, but is remote");
  TBE_ASSIGN_OR_RETURN(const Table old, Readable(table, copy));
  if (const int64_t keys = CountKeys(old.layout.remap); keys > capacity) {
    return InvalidArgument("it has ", keys, " keys, which is more than its capacity of ", capacity);
  }
  const int64_t slots = SlotsFor(capacity);
  const int64_t rows = capacity + ReservedRows(table.layout.remap);
  if (rows > kMaxRows) {
    return InvalidArgument("its capacity and its default row need more than ", kMaxRows, " rows");
  }
  const bool has_room = table.layout.rows >= rows && table.layout.remap.size >= slots;
  if (has_room && (table.internal.write_lock != nullptr || table.read != nullptr)) return table;

  Table roomy = ToBeRead(old, [old](int64_t first, int64_t count, uint8_t* out) {
    const int64_t present = std::clamp<int64_t>(old.layout.rows - first, 0, count);
    std::fill(out + present * old.layout.stride, out + count * old.layout.stride, 0);
    return present == 0 ? absl::OkStatus() : ReadRows(old, first, present, out);
  });
  roomy.layout.rows = std::max(table.layout.rows, rows);
  roomy.layout.remap.size = slots;
  TBE_ASSIGN_OR_RETURN(const auto remap, AllocateToFill({roomy.layout.remap.bytes()}, nullptr));
  Rehash(old.layout.remap, reinterpret_cast<RemapSlot*>(remap[0].data), slots);
  roomy.layout.remap.data = remap[0].data;
  roomy.owner = remap[0].owner;
  return roomy;
}

}  // namespace tbe
