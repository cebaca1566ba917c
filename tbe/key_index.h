// Inserts and erases the keys of a hash remap. Erasing shifts later slots back and leaves no mark,
// so probes stay short however long a table lives, and its remap stays one that a file can hold.
#pragma once

#include <cstdint>
#include <unordered_map>
#include <vector>

#include "tbe/layout.h"

namespace tbe {

// These two read a hash remap in host memory.
int64_t CountKeys(const Remap& remap);
void Rehash(const Remap& from, RemapSlot* to, int64_t size);

// The slots that `keys` keys need: at most half are full, so that a miss ends soon.
int64_t SlotsFor(int64_t keys);

class KeyIndex {
 public:
  // Changes that take effect at Commit, or never. One at a time may exist.
  class Draft {
   public:
    explicit Draft(KeyIndex& index) : index_(&index), keys_(index.keys_) {}

    // Returns the row that this sets free, or kNoRow.
    uint32_t Erase(int64_t id);

    // The row that `id` is to have to itself, or kNoRow if there is no room.
    uint32_t Claim(int64_t id);

    // By their numbers.
    const std::unordered_map<uint64_t, RemapSlot>& changed_slots() const { return slots_; }

    // Writes the slots. It cannot fail.
    void Commit();

   private:
    RemapSlot Slot(uint64_t number) const;
    uint64_t Find(int64_t id) const;
    uint32_t& Users(int64_t row);
    uint32_t TakeFreeRow();

    KeyIndex* index_;
    int64_t keys_;
    // Not Abseil's maps, which a failed allocation leaves broken.
    std::unordered_map<uint64_t, RemapSlot> slots_;
    std::unordered_map<uint32_t, uint32_t> users_;
    std::vector<uint32_t> freed_;
    size_t taken_ = 0;  // from the end of the index's free rows
  };

  // `table`'s remap is in host memory, and outlives the index. The rows that no key has are free.
  KeyIndex(const TableLayout& table, int64_t capacity);

  int64_t keys() const { return keys_; }
  int64_t capacity() const { return capacity_; }
  int64_t bytes() const;

 private:
  bool HasRow(const RemapSlot& slot) const {
    return slot.id != kPrunedId && static_cast<uint64_t>(slot.row) < users_.size();
  }

  RemapSlot* slots_;
  uint64_t mask_;
  int64_t capacity_;
  int64_t keys_ = 0;
  std::vector<uint32_t> users_;  // by row: how many keys have it
  std::vector<uint32_t> free_rows_;
};

}  // namespace tbe
