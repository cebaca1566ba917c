// This file declares a patch, which turns one table's changes in an update into plain writes to
// memory. Bad input is refused while the patch is made, before a byte of the table has changed.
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

// A Write is one copy of bytes from host memory into a table.
struct Write {
  uint8_t* to;  // This is in the memory of the table's device.
  const uint8_t* from;
  int32_t bytes;
};

// Writes is the sequence of a patch's writes: first the rows, and then the slots of a remap that is
// on a GPU. No two overlap. Each is computed when it is visited, because a list of them would take
// more memory than narrow rows do.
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
    size_t position_;  // This counts through the ids, and then on through the slots.
    const uint8_t* next_row_;
  };

  Iterator begin() const { return {*this, 0}; }
  Iterator end() const { return {*this, rows_.size() + slots_.size()}; }

 private:
  friend struct Patch;

  TableLayout table_;
  int32_t row_bytes_ = 0;

  // This holds a row of zeros, and then the new row of each id that is not erased. The zeros
  // overwrite each row that an erasure frees, so that its values never reach a saved file.
  BatchVector<uint8_t> packed_;

  // These two have an entry for each id. `rows_` has the table's row that the id writes, or kNoRow.
  BatchVector<IdAction> actions_;
  BatchVector<uint32_t> rows_;
  // These are the numbers of the slots that are copied from `host_slots_` to the GPU.
  BatchVector<uint64_t> slots_;
  const uint8_t* host_slots_ = nullptr;
};

// A NumberedChange is a change with its position in the batch, which error messages give.
struct NumberedChange {
  const RowChange* change;
  size_t number;
};

// This says what happens to packed rows that do not have the format of their table. To convert them
// is to decode them and to quantize their values again.
enum class OtherFormats : uint8_t { kRefuse, kConvert };

// A Patch holds all that one batch does to one table, checked and ready to be written.
struct Patch {
  // Checks the changes and packs their rows. `table` points to the rows that are served.
  // `host_remap` is the table's remap, or a copy in host memory if the table is on a GPU. `keys` is
  // null unless the table is keyed, and must outlive the patch.
  //
  // If `host_remap` is a copy of a hash remap, this changes it at once: see KeyIndex::is_stale. An
  // error's message does not name the table.
  static absl::StatusOr<Patch> Create(const TableLayout& table, const Remap& host_remap,
                                      KeyIndex* keys, absl::Span<const NumberedChange> changes,
                                      OtherFormats other_formats);

  BatchVector<int64_t> ids;  // These are all the ids that the changes name.
  Writes writes;
  std::unique_ptr<KeyIndex::Draft> keys;  // This is null unless the table is keyed.
};

}  // namespace tbe
