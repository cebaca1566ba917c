// Turns the changes of one table into plain writes. All that can go wrong with an update goes wrong
// here, before a byte of the table has changed.
//
// A batch may be as large as its table, so a patch is a few flat arrays. It has a copy of the
// packed rows and 13 bytes for each id, and needs 6 more for each id while it is made. For a remap
// on a GPU it also has 8 bytes for each slot that changes. All of that is freed with the patch.
#pragma once

#include <cstdint>
#include <memory>

#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "tbe/internal/versions/batch_vector.h"
#include "tbe/internal/versions/key_index.h"
#include "tbe/layout.h"
#include "tbe/update.h"

namespace tbe {

struct Write {
  uint8_t* to;  // in the memory of the table's device
  const uint8_t* from;
  int32_t bytes;
};

// The writes of a patch: its rows, and then the slots of a remap on a GPU. No two overlap. They are
// worked out as they are visited, since a list of them would be larger than narrow rows are.
class Writes {
 public:
  class Iterator {
   public:
    Iterator(const Writes& writes, size_t position)
        : writes_(&writes),
          position_(position),
          next_row_(writes.packed_.data() + writes.row_bytes_) {
      SkipUnwritten();
    }

    Write operator*() const {
      const Writes& all = *writes_;
      if (position_ < all.rows_.size()) {
        return {const_cast<uint8_t*>(all.table_.row(all.rows_[position_])),
                all.actions_[position_].erases ? all.packed_.data() : next_row_, all.row_bytes_};
      }
      const uint64_t offset = all.slots_[position_ - all.rows_.size()] * sizeof(RemapSlot);
      return {static_cast<uint8_t*>(const_cast<void*>(all.table_.remap.data)) + offset,
              all.host_slots_ + offset, sizeof(RemapSlot)};
    }

    Iterator& operator++() {
      Advance();
      SkipUnwritten();
      return *this;
    }

    bool operator==(const Iterator& other) const { return position_ == other.position_; }
    bool operator!=(const Iterator& other) const { return position_ != other.position_; }

   private:
    void Advance() {
      if (position_ < writes_->rows_.size() && !writes_->actions_[position_].erases) {
        next_row_ += writes_->row_bytes_;
      }
      ++position_;
    }

    void SkipUnwritten() {
      while (position_ < writes_->rows_.size() && writes_->rows_[position_] == kNoRow) Advance();
    }

    const Writes* writes_;
    size_t position_;  // among the ids, and then among the slots
    const uint8_t* next_row_;
  };

  Iterator begin() const { return {*this, 0}; }
  Iterator end() const { return {*this, rows_.size() + slots_.size()}; }

 private:
  friend struct Patch;

  TableLayout table_;
  int32_t row_bytes_ = 0;

  // It has a row of zeros, and then the row of each id that is not erased. A row that an erasure
  // frees is cleared, so that it reaches no file.
  BatchVector<uint8_t> packed_;

  BatchVector<IdAction> actions_;  // by id
  BatchVector<uint32_t> rows_;     // by id: the row of the table that it writes, or kNoRow
  BatchVector<uint64_t> slots_;    // the numbers of those that are copied from `host_slots_`
  const uint8_t* host_slots_ = nullptr;
};

struct NumberedChange {
  const RowChange* change;
  size_t number;  // in its batch
};

struct Patch {
  // `table` has its rows where they are served, and `host_remap` is its remap or a copy on the
  // host. `keys` is given for a hash remap, and must outlive the patch. A copy of a hash remap is
  // changed at once: see KeyIndex::is_stale. The message does not name the table.
  static absl::StatusOr<Patch> Create(const TableLayout& table, const Remap& host_remap,
                                      KeyIndex* keys, absl::Span<const NumberedChange> changes);

  BatchVector<int64_t> ids;  // all that it names
  Writes writes;
  std::unique_ptr<KeyIndex::Draft> keys;  // null unless the table is keyed
};

}  // namespace tbe
