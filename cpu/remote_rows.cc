#include "cpu/remote_rows.h"

#include "tbe/internal/rows/position_weights.h"
#include "tbe/internal/rows/remote_tables.h"
#include "tbe/internal/versions/key_index.h"
#include "tbe/status_macros.h"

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

void RemoteRows::FindDistinctRows(const Lookup& lookup, const Reader& reader) {
  for (auto& [index, wanted] : tables_) wanted.ids = 0;
  for (int32_t f = 0; f < lookup.feature_count; ++f) {
    if (!lookup.features[f].is_remote) continue;
    Wanted& wanted = tables_[reader.features[f].table];
    wanted.feature = f;
    wanted.ids += lookup.Start(f + 1) - lookup.Start(f);
  }
  for (auto& [index, wanted] : tables_) {
    wanted.rows.clear();
    wanted.seen.assign(SlotsFor(wanted.ids), kNoRow);
  }
  slots_.resize(lookup.Start(lookup.feature_count));
  for (int32_t f = 0; f < lookup.feature_count; ++f) {
    if (!lookup.features[f].is_remote) continue;
    Wanted& wanted = tables_[reader.features[f].table];
    lookup.ForEachStretch(f, lookup.Start(f), lookup.Start(f + 1), [&](const Stretch& stretch) {
      for (int32_t i = 0; i < stretch.count; ++i) {
        const uint32_t row = lookup.Find(lookup.features[f], stretch, i).row;
        slots_[stretch.position + i] = row != kNoRow ? wanted.SlotOf(row) : kNoRow;
      }
    });
  }
}

absl::Status RemoteRows::FetchPositionWeights(const Lookup& lookup, const Plan& plan,
                                              const Model& model, BoundFeature* features) {
  for (int32_t f = 0; f < lookup.feature_count; ++f) {
    const PlannedFeature& feature = plan.features()[f];
    if (lookup.PositionWeightsOf(features[f]) == nullptr) continue;
    const Table& table = TableIn(model, plan, *feature.position_weights);
    if (table.in_memory()) continue;
    std::vector<float>& weights = position_weights_[f];
    weights.resize(CountPositionWeights(table, feature, lookup.Start(f + 1) - lookup.Start(f)));
    TBE_RETURN_IF_ERROR(
        ReadPositionWeights(table, static_cast<int64_t>(weights.size()), weights.data()));
    // The layout claims all the table's weights, but no id of this lookup needs more than were
    // read.
    features[f].position_weights = {reinterpret_cast<const uint8_t*>(weights.data()),
                                    static_cast<int64_t>(table.layout.id_limit()), 1, sizeof(float),
                                    RowFormat::kFp32};
  }
  return absl::OkStatus();
}

absl::Status RemoteRows::Fetch(Lookup& lookup, const Plan& plan, const Model& model,
                               Reader& reader) {
  FindDistinctRows(lookup, reader);
  int64_t size = 0;
  for (auto& [index, wanted] : tables_) {
    const TableLayout& layout = TableIn(model, plan, index).layout;
    wanted.offset = size;
    // The kernels read past the end of a row, so each table's rows have a margin after them.
    size += static_cast<int64_t>(wanted.rows.size()) * layout.row_bytes() +
            lookup.kernels->ReadBytes(layout);
  }
  bytes_.resize(size);

  addresses_.resize(slots_.size());
  for (int32_t f = 0; f < lookup.feature_count; ++f) {
    if (!lookup.features[f].is_remote) continue;
    const uint8_t* first = bytes_.data() + tables_[reader.features[f].table].offset;
    const int64_t row_bytes = lookup.features[f].table.row_bytes();
    for (int32_t i = lookup.Start(f); i < lookup.Start(f + 1); ++i) {
      addresses_[i] = slots_[i] != kNoRow ? first + slots_[i] * row_bytes : nullptr;
    }
  }
  std::vector<RowFetch> fetches;
  for (const auto& [index, wanted] : tables_) {
    const Table& table = TableIn(model, plan, index);
    fetches.push_back(
        {&table, wanted.rows, bytes_.data() + wanted.offset, table.layout.row_bytes()});
  }
  TBE_RETURN_IF_ERROR(FetchRows(fetches));
  for (const auto& [index, wanted] : tables_) {
    reader.features[wanted.feature].fetched_rows.Add(static_cast<int64_t>(wanted.rows.size()));
  }
  lookup.remote_rows = addresses_.data();
  return absl::OkStatus();
}

}  // namespace tbe::cpu
