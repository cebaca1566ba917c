// An IdRule applies a feature's options to its ids, and so says which id of the table each stands
// for. Both engines use it, on the CPU and in kernels. tbe/feature.h describes the options.
#pragma once

#include <cstdint>
#include <optional>

#include "tbe/layout.h"

namespace tbe {

class IdRule {
 public:
  IdRule() = default;

  // The first three arguments are those of Feature. `table` is the version that is being served.
  IdRule(int32_t max_length, std::optional<int64_t> padding_id, bool modulo,
         const TableLayout& table)
      : padding_id_(padding_id.value_or(0)),
        divisor_(modulo ? table.id_limit() : 0),
        reciprocal_(divisor_ != 0 ? UINT64_MAX / divisor_ : 0),
        max_length_(max_length != 0 ? max_length : INT32_MAX),
        has_padding_(padding_id.has_value()) {}

  TBE_HOST_DEVICE bool truncates() const { return max_length_ != INT32_MAX; }
  TBE_HOST_DEVICE bool has_padding() const { return has_padding_; }

  // Returns whether Apply can return another id than it is given.
  TBE_HOST_DEVICE bool changes_ids() const { return has_padding_ || divisor_ != 0; }

  // Returns how many ids at the end of a bag of this length are kept.
  TBE_HOST_DEVICE int32_t Kept(int32_t length) const {
    return length < max_length_ ? length : max_length_;
  }

  TBE_HOST_DEVICE bool IsPadding(int64_t id) const { return has_padding_ && id == padding_id_; }

  // Returns the id to look up in the table, which is kPrunedId for the padding id.
  TBE_HOST_DEVICE int64_t Apply(int64_t id) const {
    if (IsPadding(id)) return kPrunedId;
    if (divisor_ == 0 || id == kPrunedId) return id;
    // A negative id is -1 - ~id, so its remainder counts down from the last row.
    const uint64_t remainder = Remainder(id < 0 ? ~id : id);
    return static_cast<int64_t>(id < 0 ? divisor_ - 1 - remainder : remainder);
  }

 private:
  // This multiplies, because a 64-bit division takes a GPU about a hundred instructions. For a
  // value below 2^63, the quotient that it estimates is too small by at most 1.
  TBE_HOST_DEVICE uint64_t Remainder(uint64_t value) const {
    const auto quotient = static_cast<uint64_t>(__uint128_t{value} * reciprocal_ >> 64);
    const uint64_t rest = value - quotient * divisor_;
    return rest < divisor_ ? rest : rest - divisor_;
  }

  int64_t padding_id_ = 0;
  uint64_t divisor_ = 0;  // It is 0 without modulo, and for an empty table, whose ids are all bad.
  uint64_t reciprocal_ = 0;
  int32_t max_length_ = INT32_MAX;
  bool has_padding_ = false;
};

// A FoundRow is the row that a lookup reads for one id, and what it must count the id as.
struct FoundRow {
  uint32_t row;  // It is kNoRow for a row of zeros.
  bool is_bad;
  bool is_missing_key;
};

// Finds the row of an id that IdRule::Apply has returned. `lacks_weight` says that the feature has
// position weights, but none for this id's place in its bag.
TBE_HOST_DEVICE inline FoundRow Resolve(const TableLayout& table, int64_t id, bool lacks_weight) {
  if (id == kPrunedId) return {kNoRow, false, false};
  if (lacks_weight || IsBadId(table, id)) return {kNoRow, true, false};
  const uint32_t row = FindRow(table, id);
  if (row != kNoRow || table.remap.kind != Remap::Kind::kHash) return {row, false, false};
  return {table.remap.default_row, false, true};
}

}  // namespace tbe
