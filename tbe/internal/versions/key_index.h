// Inserts and erases the keys of a hash remap. Erasing shifts later slots back and leaves no mark,
// so probes stay short however long a table lives, and its remap stays one that a file can hold.
#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "absl/types/span.h"
#include "tbe/internal/versions/batch_vector.h"
#include "tbe/layout.h"

namespace tbe {

// These two read a hash remap in host memory.
int64_t CountKeys(const Remap& remap);
void Rehash(const Remap& from, RemapSlot* to, int64_t size);

// The slots that `keys` keys need: at most half are full, so that a miss ends soon.
int64_t SlotsFor(int64_t keys);

// What an update does with one of its ids. It takes one byte, as a batch may have many millions.
struct IdAction {
  bool erases : 1;        // otherwise the batch has a row for it
  bool is_overruled : 1;  // a later id of the batch names the same key or row
  bool changes_slot : 1;  // the key is erased, is inserted, or moves to another row
};

class KeyIndex {
 public:
  // The changes of one batch, which take effect at Commit, or never. One draft at a time may exist.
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
          spare_rows_(index.spare_rows_) {}
    Draft(const Draft&) = delete;
    Draft& operator=(const Draft&) = delete;
    ~Draft();

    // Sets `rows`, and changes no slot. An id that is written gets a row to itself. One that is
    // erased gets the row that it leaves free, if any. Returns the first id for which there is no
    // room, or none if all fit.
    std::optional<int64_t> AssignRows();

    // Writes the slots ahead of Commit, and returns the numbers of those that it wrote, in order.
    // This is for a remap that no lookup reads, such as the host's copy of one on a GPU. If no
    // Commit follows, the index is_stale().
    BatchVector<uint64_t> WriteSlotsEarly();

    // It cannot fail, and allocates nothing.
    void Commit();

   private:
    template <typename Visit>
    void ForEachId(bool erased, const Visit& visit);
    template <typename OnWrite>
    void WriteSlots(const OnWrite& on_write);
    void PlanErase(size_t position);
    bool PlanWrite(size_t position);
    bool LeaveIfShared(int64_t row);
    uint32_t TakeFreeRow();

    KeyIndex& index_;
    const absl::Span<const int64_t> ids_;
    const absl::Span<IdAction> actions_;
    const absl::Span<uint32_t> rows_;
    int64_t keys_;
    uint64_t spare_rows_;
    size_t erases_ = 0;
    size_t inserts_ = 0;
    size_t next_freed_ = 0;  // the erasures before this position have no row left to hand on
    size_t taken_ = 0;       // from the end of the index's free rows

    // The shared rows that a key of the batch leaves. Without a Commit, each gets its sharer back.
    BatchVector<uint32_t> left_rows_;
  };

  // `table`'s remap is in host memory, and outlives the index. The rows that no key has are free.
  KeyIndex(const TableLayout& table, int64_t capacity);

  int64_t keys() const { return keys_; }
  int64_t capacity() const { return capacity_; }
  int64_t bytes() const;

  // Whether the slots hold the changes of a draft that has not been committed.
  bool is_stale() const { return is_stale_; }

 private:
  bool HasRow(const RemapSlot& slot) const {
    return slot.id != kPrunedId && static_cast<uint64_t>(slot.row) < rows_;
  }
  RemapSlot* Probe(int64_t id) const;

  RemapSlot* slots_;
  uint64_t mask_;
  uint64_t rows_;
  int64_t capacity_;
  int64_t keys_ = 0;
  bool is_stale_ = false;
  std::vector<uint32_t> sharers_;  // by row: its keys beyond the first. Empty if no row is shared

  // The last `spare_rows_` rows of the table are free, and `free_rows_` lists the other free ones.
  // So the list takes no pages for room that has never been used.
  uint64_t spare_rows_ = 0;
  std::vector<uint32_t> free_rows_;
};

}  // namespace tbe
