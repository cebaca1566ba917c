#include "cuda/offload/extras.h"

#include <cstring>
#include <vector>

#include "cuda/offload/row_cache.h"
#include "tbe/internal/rows/position_weights.h"
#include "tbe/internal/rows/remote_tables.h"
#include "tbe/internal/versions/snapshot.h"
#include "tbe/status_macros.h"

namespace tbe::cuda {
namespace {

// Each part is aligned as the rows of any format must be.
int64_t Room(int64_t bytes) { return DivideUp(bytes, 16) * 16; }

}  // namespace

int64_t Extras::DefaultRowBytes(int feature) const {
  const Table& table = TableIn(model_, plan_, plan_.features()[feature].table);
  return table.gpu || table.layout.remap.default_row == kNoRow ? 0 : FetchedStride(table.layout);
}

int64_t Extras::PositionWeightCount(int feature) const {
  const PlannedFeature& planned = plan_.features()[feature];
  if (!planned.position_weights) return 0;
  const Table& table = TableIn(model_, plan_, *planned.position_weights);
  return table.gpu ? 0
                   : CountPositionWeights(table, planned, starts_[feature + 1] - starts_[feature]);
}

int64_t Extras::bytes() const {
  int64_t bytes = 0;
  for (int f = 0; f < plan_.feature_count(); ++f) {
    bytes += Room(DefaultRowBytes(f)) + Room(PositionWeightCount(f) * int64_t{sizeof(float)});
  }
  return bytes == 0 ? 0 : bytes + Room(plan_.feature_count() * int64_t{sizeof(FetchedExtras)});
}

absl::Status Extras::Read(int64_t offset, uint8_t* out) const {
  int64_t end = Room(plan_.feature_count() * int64_t{sizeof(FetchedExtras)});
  const auto next_unit = [&] { return static_cast<uint32_t>((offset + end) / FetchedRows::kUnit); };
  std::vector<RowFetch> remote;
  for (int f = 0; f < plan_.feature_count(); ++f) {
    const PlannedFeature& feature = plan_.features()[f];
    FetchedExtras extras = {kNoRow, 0, static_cast<int32_t>(PositionWeightCount(f))};
    if (const int64_t bytes = DefaultRowBytes(f); bytes != 0) {
      const Table& table = TableIn(model_, plan_, feature.table);
      const uint32_t& row = table.layout.remap.default_row;
      if (table.source != nullptr) {
        remote.push_back({&table, {&row, 1}, out + end, static_cast<int>(bytes)});
      } else {
        std::memcpy(out + end, table.layout.row(row), table.layout.row_bytes());
      }
      extras.default_row = next_unit();
      end += Room(bytes);
    }
    if (feature.position_weights && extras.position_weight_count != 0) {
      TBE_RETURN_IF_ERROR(ReadPositionWeights(TableIn(model_, plan_, *feature.position_weights),
                                              extras.position_weight_count,
                                              reinterpret_cast<float*>(out + end)));
      extras.position_weights = next_unit();
      end += Room(extras.position_weight_count * int64_t{sizeof(float)});
    }
    reinterpret_cast<FetchedExtras*>(out)[f] = extras;
  }
  return FetchRows(remote);
}

}  // namespace tbe::cuda
