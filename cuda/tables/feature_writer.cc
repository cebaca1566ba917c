#include "cuda/tables/feature_writer.h"

#include <algorithm>

#include "cuda/kernels/kernels.h"
#include "cuda/offload/row_cache.h"
#include "cuda/runtime.h"
#include "tbe/internal/versions/snapshot.h"

namespace tbe::cuda {

absl::Status FeatureWriter::Write(const Model& model, DeviceFeature* to, cudaStream_t stream) {
  int32_t span = 0;
  for (int f = 0; f < count(); ++f) {
    const PlannedFeature& feature = plan_.features()[f];
    const Table& served = TableIn(model, plan_, feature.table);
    const bool fetched = !served.gpu;
    TableLayout table = served.layout;
    if (fetched) {
      table.data = nullptr;
      table.stride = FetchedStride(table);
    }
    const RowShape shape = RowShape::Of(table);
    if (f != 0 && !features_[f - 1].shape.Covers(shape)) ++span;
    const IdRule rule(feature.max_length, feature.padding_id, feature.modulo, table);
    const bool is_plain = !fetched && table.remap.kind == Remap::Kind::kNone &&
                          !rule.changes_ids() && !rule.truncates();
    const Table& weights = TableIn(model, plan_, feature.position_weights.value_or(feature.table));
    features_[f] = {shape,
                    table,
                    static_cast<uint32_t>(std::min<int64_t>(is_plain ? table.rows : 0, INT32_MAX)),
                    span,
                    fetched ? FetchedPlace::TagOf(feature.table) : 0,
                    feature.position_weights.has_value(),
                    !weights.gpu,
                    table.format != feature.layout.format,
                    rule,
                    weights.layout};
  }
  return ToStatus(
      LaunchWriteWords(to, features_.data(), count() * int64_t{sizeof(DeviceFeature)}, stream),
      "switch to the new tables");
}

}  // namespace tbe::cuda
