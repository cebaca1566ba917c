#include "tbe/internal/versions/key_index.h"

#include <algorithm>
#include <unordered_set>
#include <utility>

namespace tbe {
namespace {

constexpr RemapSlot kFreeSlot = {kPrunedId, kPrunedId};

}  // namespace

int64_t CountKeys(const Remap& remap) {
  const auto* slots = static_cast<const RemapSlot*>(remap.data);
  return std::count_if(slots, slots + remap.size,
                       [](const RemapSlot& slot) { return slot.id != kPrunedId; });
}

void Rehash(const Remap& from, RemapSlot* to, int64_t size) {
  std::fill_n(to, size, kFreeSlot);
  for (int64_t i = 0; i < from.size; ++i) {
    const RemapSlot& slot = static_cast<const RemapSlot*>(from.data)[i];
    if (slot.id == kPrunedId) continue;
    uint64_t at = HashOfId(slot.id) & (size - 1);
    while (to[at].id != kPrunedId) at = (at + 1) & (size - 1);
    to[at] = slot;
  }
}

int64_t SlotsFor(int64_t keys) {
  int64_t size = 1;
  while (size < 2 * keys) size *= 2;
  return size;
}

KeyIndex::KeyIndex(const TableLayout& table, int64_t capacity)
    : slots_(static_cast<RemapSlot*>(const_cast<void*>(table.remap.data))),
      mask_(table.remap.size - 1),
      rows_(table.rows),
      default_row_(table.remap.default_row),
      capacity_(capacity) {
  std::vector<bool> is_used(rows_);
  if (default_row_ != kNoRow) is_used[default_row_] = true;
  for (const RemapSlot& slot : absl::MakeSpan(slots_, mask_ + 1)) {
    if (slot.id != kPrunedId) ++keys_;
    if (!HasRow(slot)) continue;
    if (slot.row == default_row_) {
      ++keys_of_default_row_;
    } else if (is_used[slot.row]) {
      sharers_.resize(rows_);
      ++sharers_[slot.row];
    }
    is_used[slot.row] = true;
  }
  while (spare_rows_ < rows_ && !is_used[rows_ - 1 - spare_rows_]) ++spare_rows_;
  free_rows_.reserve(rows_);  // Commit must not allocate.
  for (auto row = static_cast<int64_t>(rows_ - spare_rows_) - 1; row >= 0; --row) {
    if (!is_used[row]) free_rows_.push_back(static_cast<uint32_t>(row));
  }
}

int64_t KeyIndex::capacity() const {
  return std::min(capacity_, keys_ + static_cast<int64_t>(free_rows_.size() + spare_rows_));
}

int64_t KeyIndex::bytes() const {
  return static_cast<int64_t>((sharers_.size() + free_rows_.capacity()) * sizeof(uint32_t));
}

// Returns the slot of `id`, or else the free slot that it would get. A remap from a file may be
// full, and then this returns null for a missing id.
RemapSlot* KeyIndex::Probe(int64_t id) const {
  for (uint64_t probe = 0; probe <= mask_; ++probe) {
    RemapSlot& slot = slots_[(HashOfId(id) + probe) & mask_];
    if (slot.id == id || slot.id == kPrunedId) return &slot;
  }
  return nullptr;
}

KeyIndex::Draft::~Draft() {
  for (const uint32_t row : left_rows_) ++index_.sharers_[row];
}

void KeyIndex::Draft::PrefetchAhead(size_t position) const {
  constexpr size_t kAhead = 16;
  if (position + kAhead >= ids_.size()) return;
  __builtin_prefetch(&index_.slots_[HashOfId(ids_[position + kAhead]) & index_.mask_]);
}

// Calls `visit` with the position of each id whose last change in the batch is an erasure, if
// `erased` is set, or else a write.
template <typename Visit>
void KeyIndex::Draft::ForEachId(bool erased, const Visit& visit) {
  for (size_t i = 0; i < ids_.size(); ++i) {
    if (actions_[i].erases != erased || actions_[i].is_overruled) continue;
    PrefetchAhead(i);
    visit(i);
  }
}

std::optional<int64_t> KeyIndex::Draft::AssignRows() {
  std::optional<int64_t> without_room;
  PlanDefaultRow();
  ForEachId(/*erased=*/true, [&](size_t i) { PlanErase(i); });
  ForEachId(/*erased=*/false, [&](size_t i) {
    if (!without_room && !PlanWrite(i)) without_room = ids_[i];
  });
  return without_room;
}

// Finds the last id that writes the default row, if any does. Other rows depend only on each key's
// last change, but this one outlives its key. A write that an erasure follows still changes it, and
// a write that follows an erasure does not. So this goes through all the changes in their order.
void KeyIndex::Draft::PlanDefaultRow() {
  std::unordered_set<int64_t> have_left;
  std::optional<size_t> last_write;
  for (size_t i = 0; i < ids_.size() && keys_of_default_row_ != 0; ++i) {
    PrefetchAhead(i);
    const RemapSlot* slot = index_.Probe(ids_[i]);
    if (slot == nullptr || !index_.HasRow(*slot) || slot->row != index_.default_row_) continue;
    if (have_left.count(ids_[i]) != 0) continue;
    if (!actions_[i].erases && keys_of_default_row_ == 1) {
      last_write = i;
    } else {
      have_left.insert(ids_[i]);
      --keys_of_default_row_;
    }
  }
  if (last_write) rows_[*last_write] = index_.default_row_;
}

void KeyIndex::Draft::PlanErase(size_t position) {
  const RemapSlot* slot = index_.Probe(ids_[position]);
  if (slot == nullptr || slot->id == kPrunedId) return;
  actions_[position].changes_slot = true;
  ++erases_;
  --keys_;
  if (index_.HasRow(*slot) && !LeaveIfShared(slot->row)) {
    rows_[position] = static_cast<uint32_t>(slot->row);
  }
}

// Returns false if there is no room.
bool KeyIndex::Draft::PlanWrite(size_t position) {
  if (rows_[position] != kNoRow) return true;  // The key keeps the default row.
  const RemapSlot* slot = index_.Probe(ids_[position]);
  if (slot == nullptr || slot->id == kPrunedId) {
    if (++keys_ > index_.capacity_) return false;
  } else if (index_.HasRow(*slot) && !LeaveIfShared(slot->row)) {
    rows_[position] = static_cast<uint32_t>(slot->row);
    return true;
  }
  actions_[position].changes_slot = true;
  ++inserts_;
  rows_[position] = TakeFreeRow();
  return rows_[position] != kNoRow;
}

// If several keys point to `row`, this takes one of them off its count and returns true. The other
// keys keep the row as it is. The default row always counts as shared, because missing keys read
// it.
bool KeyIndex::Draft::LeaveIfShared(int64_t row) {
  if (row == index_.default_row_) return true;
  if (index_.sharers_.empty() || index_.sharers_[row] == 0) return false;
  left_rows_.push_back(static_cast<uint32_t>(row));
  --index_.sharers_[row];
  return true;
}

// Returns a free row, or kNoRow. The rows that this batch frees go first, which saves clearing
// them.
uint32_t KeyIndex::Draft::TakeFreeRow() {
  for (; erases_ != 0 && next_freed_ < ids_.size(); ++next_freed_) {
    uint32_t& row = rows_[next_freed_];
    if (actions_[next_freed_].erases && row != kNoRow) return std::exchange(row, kNoRow);
  }
  const std::vector<uint32_t>& free_rows = index_.free_rows_;
  if (taken_ < free_rows.size()) return free_rows[free_rows.size() - ++taken_];
  return spare_rows_ != 0 ? static_cast<uint32_t>(index_.rows_ - spare_rows_--) : kNoRow;
}

// Changes the remap, and calls `on_write` with the number of each slot that it writes. The erasures
// go first, so that each new key finds a free slot. Only a damaged remap lacks a slot that
// AssignRows has counted on.
template <typename OnWrite>
void KeyIndex::Draft::WriteSlots(const OnWrite& on_write) {
  RemapSlot* const slots = index_.slots_;
  const uint64_t mask = index_.mask_;
  const auto erase = [&](size_t i) {
    RemapSlot* slot = actions_[i].changes_slot ? index_.Probe(ids_[i]) : nullptr;
    if (slot == nullptr) return;
    uint64_t hole = slot - slots;
    *slot = kFreeSlot;
    on_write(hole);
    for (uint64_t at = (hole + 1) & mask; slots[at].id != kPrunedId; at = (at + 1) & mask) {
      const bool probes_the_hole = ((at - HashOfId(slots[at].id)) & mask) >= ((at - hole) & mask);
      if (!probes_the_hole) continue;
      slots[hole] = std::exchange(slots[at], kFreeSlot);
      hole = at;
      on_write(hole);
    }
  };
  const auto insert = [&](size_t i) {
    RemapSlot* slot = actions_[i].changes_slot ? index_.Probe(ids_[i]) : nullptr;
    if (slot == nullptr) return;
    *slot = {ids_[i], rows_[i]};
    on_write(slot - slots);
  };
  if (erases_ != 0) ForEachId(/*erased=*/true, erase);
  if (inserts_ != 0) ForEachId(/*erased=*/false, insert);
}

BatchVector<uint64_t> KeyIndex::Draft::WriteSlotsEarly() {
  BatchVector<uint64_t> written;
  // On average an erasure shifts less than one further slot.
  written.reserve(inserts_ + 2 * erases_);
  index_.is_stale_ = inserts_ + erases_ != 0;
  WriteSlots([&](uint64_t number) { written.push_back(number); });
  std::sort(written.begin(), written.end());
  written.erase(std::unique(written.begin(), written.end()), written.end());
  return written;
}

void KeyIndex::Draft::Commit() {
  const bool has_written_slots = std::exchange(index_.is_stale_, false);
  if (!has_written_slots) WriteSlots([](uint64_t /*number*/) {});
  std::vector<uint32_t>& free_rows = index_.free_rows_;
  free_rows.resize(free_rows.size() - taken_);
  for (size_t i = ids_.size(); erases_ != 0 && i-- > next_freed_;) {
    if (actions_[i].erases && rows_[i] != kNoRow) free_rows.push_back(rows_[i]);
  }
  left_rows_.clear();
  index_.keys_ = keys_;
  index_.keys_of_default_row_ = keys_of_default_row_;
  index_.spare_rows_ = spare_rows_;
}

}  // namespace tbe
