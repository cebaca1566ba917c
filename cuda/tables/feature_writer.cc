#include "cuda/tables/feature_writer.h"

#include <algorithm>

#include "cuda/kernels/kernels.h"
#include "cuda/kernels/launch_shape.h"
#include "cuda/offload/row_cache.h"
#include "cuda/runtime.h"

namespace tbe::cuda {

absl::Status FeatureWriter::Write(const Model& model, DeviceFeature* to, cudaStream_t stream) {
  int32_t span = 0;
  for (int f = 0; f < count(); ++f) {
    const PlannedFeature& feature = plan_.features()[f];
    const bool fetched = !model.tables()[feature.table].gpu;
    TableLayout table = model.tables()[feature.table].layout;
    if (fetched) {
      table.data = nullptr;
      table.stride = FetchedStride(table);
    }
    const RowShape shape = RowShape::Of(table);
    if (f != 0 && !features_[f - 1].shape.Covers(shape)) ++span;
    const int64_t plain_rows = !fetched && table.remap.kind == Remap::Kind::kNone ? table.rows : 0;
    features_[f] = {shape,
                    GroupShapeOf(table.format, table.dim, shape.whole_octets, false),
                    GroupShapeOf(table.format, table.dim, shape.whole_octets, true),
                    table,
                    static_cast<uint32_t>(std::min<int64_t>(plain_rows, INT32_MAX)),
                    feature.column,
                    span,
                    fetched ? FetchedPlace::TagOf(feature.table) : 0,
                    feature.pooling == Pooling::kMean};
  }
  return ToStatus(LaunchWriteFeatures(to, features_.data(), count(), stream),
                  "switch to the new tables");
}

}  // namespace tbe::cuda
