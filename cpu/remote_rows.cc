#include "cpu/remote_rows.h"

#include "tbe/internal/rows/remote_tables.h"
#include "tbe/internal/versions/key_index.h"

namespace tbe::cpu {

uint32_t RemoteRows::Wanted::SlotOf(uint32_t row) {
  const size_t mask = seen.size() - 1;
  for (size_t at = HashOfId(row) & mask;; at = (at + 1) & mask) {
    if (seen[at] == kNoRow) {
      seen[at] = static_cast<uint32_t>(rows.size());
      rows.push_back(row);
    }
    if (rows[seen[at]] == row) return seen[at];
  }
}

void RemoteRows::FindDistinctRows(const Lookup& lookup, const Plan& plan) {
  tables_.resize(plan.model().tables().size());
  for (Wanted& wanted : tables_) wanted.ids = 0;
  for (int32_t f = 0; f < lookup.feature_count; ++f) {
    if (!lookup.features[f].is_remote) continue;
    tables_[plan.features()[f].table].ids += lookup.Start(f + 1) - lookup.Start(f);
  }
  for (Wanted& wanted : tables_) {
    wanted.rows.clear();
    wanted.seen.assign(SlotsFor(wanted.ids), kNoRow);
  }
  slots_.resize(lookup.Start(lookup.feature_count));
  for (int32_t f = 0; f < lookup.feature_count; ++f) {
    if (!lookup.features[f].is_remote) continue;
    Wanted& wanted = tables_[plan.features()[f].table];
    for (int32_t i = lookup.Start(f); i < lookup.Start(f + 1); ++i) {
      const uint32_t row = FindRow(lookup.features[f].table, lookup.indices[i]);
      slots_[i] = row != kNoRow ? wanted.SlotOf(row) : kNoRow;
    }
  }
}

absl::Status RemoteRows::Fetch(const Lookup& lookup, const Plan& plan, const Model& model) {
  FindDistinctRows(lookup, plan);
  int64_t size = 0;
  for (size_t t = 0; t < tables_.size(); ++t) {
    const TableLayout& layout = model.tables()[t].layout;
    tables_[t].offset = size;
    if (tables_[t].rows.empty()) continue;
    // The kernels read past the end of a row.
    size +=
        fetched_rows(static_cast<int>(t)) * layout.row_bytes() + lookup.kernels->ReadBytes(layout);
  }
  bytes_.resize(size);

  addresses_.resize(slots_.size());
  for (int32_t f = 0; f < lookup.feature_count; ++f) {
    if (!lookup.features[f].is_remote) continue;
    const uint8_t* first = bytes_.data() + tables_[plan.features()[f].table].offset;
    const int64_t row_bytes = lookup.features[f].table.row_bytes();
    for (int32_t i = lookup.Start(f); i < lookup.Start(f + 1); ++i) {
      addresses_[i] = slots_[i] != kNoRow ? first + slots_[i] * row_bytes : nullptr;
    }
  }
  std::vector<RowFetch> fetches;
  for (size_t t = 0; t < tables_.size(); ++t) {
    const Table& table = model.tables()[t];
    if (tables_[t].rows.empty()) continue;
    fetches.push_back(
        {&table, tables_[t].rows, bytes_.data() + tables_[t].offset, table.layout.row_bytes()});
  }
  return FetchRows(fetches);
}

}  // namespace tbe::cpu
