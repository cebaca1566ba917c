#include "tbe/cpu/staging.h"

#include "tbe/row_source.h"

namespace tbe::cpu {

void Staging::FindDistinctRows(const Lookup& lookup, const Plan& plan) {
  tables_.resize(plan.model().tables().size());
  for (Wanted& wanted : tables_) wanted.rows.clear();
  slots_.resize(lookup.Start(lookup.feature_count));
  seen_.clear();
  seen_.reserve(slots_.size());
  for (int32_t f = 0; f < lookup.feature_count; ++f) {
    if (!lookup.features[f].staged) continue;
    const uint64_t table = plan.features()[f].table;
    std::vector<uint32_t>& rows = tables_[table].rows;
    for (int32_t i = lookup.Start(f); i < lookup.Start(f + 1); ++i) {
      const uint32_t row = FindRow(lookup.features[f].table, lookup.indices[i]);
      slots_[i] = kNoRow;
      if (row == kNoRow) continue;
      const auto [slot, is_new] = seen_.try_emplace(table << 32 | row, rows.size());
      if (is_new) rows.push_back(row);
      slots_[i] = slot->second;
    }
  }
}

absl::Status Staging::Fetch(const Lookup& lookup, const Plan& plan, const Model& model) {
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
    if (!lookup.features[f].staged) continue;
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
