// This file declares how keys are inserted into and erased from a keyed table's hash remap, which
// uses linear probing. Erasing a key shifts later slots back and leaves no tombstone. So probes
// stay short however long a table lives, and the remap can always be saved as it is.
#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "absl/types/span.h"
#include "tbe/internal/versions/batch_vector.h"
#include "tbe/layout.h"

namespace tbe {

// Returns the number of keys in a hash remap, which is in host memory.
int64_t CountKeys(const Remap& remap);
// Copies the keys of such a remap into a new one of `size` slots, which is a power of two.
void Rehash(const Remap& from, RemapSlot* to, int64_t size);

// Returns the number of slots for `keys` keys. At most half are full, so that a search for a
// missing key ends soon.
int64_t SlotsFor(int64_t keys);

// Returns how many rows a keyed table needs beyond one for each key. A default row counts even if a
// key has it, because that key may be erased, and no new key then takes the row.
inline int64_t ReservedRows(const Remap& remap) { return remap.default_row != kNoRow ? 1 : 0; }

// An IdAction says what an update does with one of its ids. It takes one byte, because a batch may
// have many millions.
struct IdAction {
  bool erases : 1;        // If this is not set, the batch has a new row for the id.
  bool is_overruled : 1;  // A later id of the batch names the same key or row.
  bool changes_slot : 1;  // The key is erased, is inserted, or moves to another row.
};

// A KeyIndex edits the remap of one keyed table, and keeps track of which rows are free for new
// keys. One thread at a time may use it.
class KeyIndex {
 public:
  // A Draft holds the changes of one batch. They take effect at Commit, or not at all if the draft
  // is destroyed first. An index may have only one draft at a time.
  class Draft {
   public:
    // The three arrays have an entry for each id of the batch, and must outlive the draft. Each
    // entry of `rows` is kNoRow at first.
    Draft(KeyIndex& index, absl::Span<const int64_t> ids, absl::Span<IdAction> actions,
          absl::Span<uint32_t> rows)
        : index_(index),
          ids_(ids),
          actions_(actions),
          rows_(rows),
          keys_(index.keys_),
          keys_of_default_row_(index.keys_of_default_row_),
          spare_rows_(index.spare_rows_) {}
    Draft(const Draft&) = delete;
    Draft& operator=(const Draft&) = delete;
    ~Draft();

    // Fills in `rows`, without changing a slot. An id that is written gets a row that no other key
    // shares. An id that is erased gets the row that it frees, if any. An id that is overruled gets
    // none, unless it is the last to write the default row. It returns the first id for which there
    // is no room, or nothing if all fit.
    std::optional<int64_t> AssignRows();

    // Writes the slots ahead of Commit, and returns the sorted numbers of those that it wrote. This
    // is for a remap that no lookup reads, such as the host's copy of one on a GPU. If no Commit
    // follows, the index is_stale().
    BatchVector<uint64_t> WriteSlotsEarly();

    // Makes the changes take effect. It cannot fail, and allocates nothing.
    void Commit();

   private:
    template <typename Visit>
    void ForEachId(bool erased, const Visit& visit);
    template <typename OnWrite>
    void WriteSlots(const OnWrite& on_write);
    void PrefetchAhead(size_t position) const;
    void PlanDefaultRow();
    void PlanErase(size_t position);
    bool PlanWrite(size_t position);
    bool LeaveIfShared(int64_t row);
    uint32_t TakeFreeRow();

    KeyIndex& index_;
    const absl::Span<const int64_t> ids_;
    const absl::Span<IdAction> actions_;
    const absl::Span<uint32_t> rows_;
    int64_t keys_;
    int64_t keys_of_default_row_;
    uint64_t spare_rows_;
    size_t erases_ = 0;
    size_t inserts_ = 0;
    size_t next_freed_ = 0;  // The rows that were freed before this position are reused.
    size_t taken_ = 0;       // This many rows are taken from the end of `free_rows_`.

    // These are the shared rows that a key of the batch has left. Their counts in `sharers_` are
    // lowered at once, and the destructor restores them unless there was a Commit.
    BatchVector<uint32_t> left_rows_;
  };

  // The remap of `table` must be in host memory, and must outlive the index. Rows that no key
  // points to are free, except for the default row. The table may hold up to `capacity` keys.
  KeyIndex(const TableLayout& table, int64_t capacity);

  int64_t keys() const { return keys_; }
  int64_t bytes() const;

  // Returns how many keys the table can hold. In a table that was given no spare rows, this falls
  // when a key is erased without freeing a row, because its row is shared or is the default row.
  int64_t capacity() const;

  // Returns whether the slots hold the changes of a draft that has not been committed.
  bool is_stale() const { return is_stale_; }

 private:
  bool HasRow(const RemapSlot& slot) const {
    return slot.id != kPrunedId && static_cast<uint64_t>(slot.row) < rows_;
  }
  RemapSlot* Probe(int64_t id) const;

  RemapSlot* slots_;
  uint64_t mask_;
  uint64_t rows_;
  uint32_t default_row_;
  int64_t capacity_;
  int64_t keys_ = 0;
  int64_t keys_of_default_row_ = 0;
  bool is_stale_ = false;
  // For each row but the default row, this counts the keys beyond the first that point to it. It is
  // empty if no such row is shared.
  std::vector<uint32_t> sharers_;

  // The last `spare_rows_` rows of the table are free, and `free_rows_` lists the other free ones.
  // So the list touches no memory for rows that have never been used.
  uint64_t spare_rows_ = 0;
  std::vector<uint32_t> free_rows_;
};

}  // namespace tbe
