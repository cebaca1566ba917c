#include "tbe/key_index.h"

#include <algorithm>

namespace tbe {
namespace {

constexpr RemapSlot kFreeSlot = {kPrunedId, kPrunedId};
constexpr uint64_t kNoSlot = ~uint64_t{0};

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
      capacity_(capacity),
      users_(table.rows) {
  for (uint64_t i = 0; i <= mask_; ++i) {
    if (slots_[i].id != kPrunedId) ++keys_;
    if (HasRow(slots_[i])) ++users_[slots_[i].row];
  }
  free_rows_.reserve(table.rows);  // so that Commit need not allocate
  for (int64_t row = table.rows - 1; row >= 0; --row) {
    if (users_[row] == 0) free_rows_.push_back(static_cast<uint32_t>(row));
  }
}

int64_t KeyIndex::bytes() const {
  return static_cast<int64_t>((users_.size() + free_rows_.capacity()) * sizeof(uint32_t));
}

RemapSlot KeyIndex::Draft::Slot(uint64_t number) const {
  const auto changed = slots_.find(number);
  return changed != slots_.end() ? changed->second : index_->slots_[number];
}

// The slot of `id`, or else the free one that it would get. A file's remap may have neither.
uint64_t KeyIndex::Draft::Find(int64_t id) const {
  for (uint64_t probe = 0; probe <= index_->mask_; ++probe) {
    const uint64_t at = (HashOfId(id) + probe) & index_->mask_;
    if (const int64_t found = Slot(at).id; found == id || found == kPrunedId) return at;
  }
  return kNoSlot;
}

uint32_t& KeyIndex::Draft::Users(int64_t row) {
  return users_.try_emplace(static_cast<uint32_t>(row), index_->users_[row]).first->second;
}

uint32_t KeyIndex::Draft::TakeFreeRow() {
  if (!freed_.empty()) {
    const uint32_t row = freed_.back();
    freed_.pop_back();
    return row;
  }
  const std::vector<uint32_t>& free_rows = index_->free_rows_;
  return taken_ < free_rows.size() ? free_rows[free_rows.size() - ++taken_] : kNoRow;
}

uint32_t KeyIndex::Draft::Erase(int64_t id) {
  uint64_t hole = Find(id);
  if (hole == kNoSlot || Slot(hole).id != id) return kNoRow;
  const RemapSlot erased = Slot(hole);
  --keys_;
  slots_[hole] = kFreeSlot;
  const uint64_t mask = index_->mask_;
  for (uint64_t at = (hole + 1) & mask; Slot(at).id != kPrunedId; at = (at + 1) & mask) {
    const RemapSlot slot = Slot(at);
    const bool probes_the_hole = ((at - HashOfId(slot.id)) & mask) >= ((at - hole) & mask);
    if (!probes_the_hole) continue;
    slots_[hole] = slot;
    slots_[at] = kFreeSlot;
    hole = at;
  }
  if (!index_->HasRow(erased) || --Users(erased.row) != 0) return kNoRow;
  return freed_.emplace_back(static_cast<uint32_t>(erased.row));
}

uint32_t KeyIndex::Draft::Claim(int64_t id) {
  const uint64_t at = Find(id);
  if (at == kNoSlot) return kNoRow;
  const RemapSlot old = Slot(at);
  if (index_->HasRow(old) && Users(old.row) == 1) return static_cast<uint32_t>(old.row);
  if (old.id != id && ++keys_ > index_->capacity_) return kNoRow;
  const uint32_t row = TakeFreeRow();
  if (row == kNoRow) return kNoRow;
  if (index_->HasRow(old)) --Users(old.row);  // the keys that shared it keep it as it is
  Users(row) = 1;
  slots_[at] = {id, row};
  return row;
}

void KeyIndex::Draft::Commit() {
  for (const auto& [number, slot] : slots_) index_->slots_[number] = slot;
  for (const auto& [row, users] : users_) index_->users_[row] = users;
  std::vector<uint32_t>& free_rows = index_->free_rows_;
  free_rows.resize(free_rows.size() - taken_);
  free_rows.insert(free_rows.end(), freed_.begin(), freed_.end());
  index_->keys_ = keys_;
}

}  // namespace tbe
