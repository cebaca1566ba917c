#include "tbe/internal/rows/position_weights.h"

#include <algorithm>
#include <vector>

#include "quant/float_env.h"
#include "quant/scalar.h"
#include "tbe/internal/rows/remote_tables.h"
#include "tbe/status_macros.h"

namespace tbe {

int64_t CountPositionWeights(const Table& table, const PlannedFeature& feature, int64_t ids) {
  return std::min({static_cast<int64_t>(table.layout.id_limit()), ids,
                   feature.max_length != 0 ? feature.max_length : ids});
}

absl::Status ReadPositionWeights(const Table& table, int64_t count, float* out) {
  const TableLayout& layout = table.layout;
  std::vector<uint32_t> rows;
  for (int64_t place = 0; place < count; ++place) {
    if (const uint32_t row = FindRow(layout, place); row != kNoRow) rows.push_back(row);
  }
  std::vector<uint8_t> packed(rows.size() * layout.row_bytes());
  if (table.source != nullptr) {
    TBE_RETURN_IF_ERROR(FetchRows({{&table, rows, packed.data(), layout.row_bytes()}}));
  }
  const ScopedIeeeFloats ieee;
  for (int64_t place = 0, next = 0; place < count; ++place) {
    const uint32_t row = FindRow(layout, place);
    out[place] = 0;
    if (row == kNoRow) continue;
    const uint8_t* bytes =
        table.source != nullptr ? &packed[next++ * layout.row_bytes()] : layout.row(row);
    out[place] = DecodeElement(layout.format, bytes, 0);
  }
  return absl::OkStatus();
}

}  // namespace tbe
