#include "cpu/output_map.h"

#include <algorithm>
#include <cstring>

namespace tbe::cpu {

int64_t OutputMap::LayOut(const CheckedLookup& call, Lookup& lookup) {
  const RequestShape& shape = call.shape;
  const int64_t unit = SizeOf(call.out.type);
  lookup.outputs = outputs_.data();
  spread_bytes_ = 0;
  int64_t pooled_end = 0;
  int64_t unpooled_end =
      shape.expands ? 0 : CompactSizeOf(plan_, shape, call.request).pooled * unit;
  for (int f = 0; f < plan_.feature_count(); ++f) {
    const PlannedFeature& feature = plan_.features()[f];
    const int64_t row_bytes = feature.columns() * unit;
    if (shape.expands) {
      const int64_t first = shape.samples != 0 ? feature.column * unit : 0;
      outputs_[f] = {lookup.out.data + first, call.out.row_stride * unit, row_bytes};
      if (!shape.Spreads(f)) continue;
      outputs_[f].rows = bag_rows_ + shape.map.FirstBag(f);
      spread_bytes_ += row_bytes;
      continue;
    }
    const bool is_pooled = feature.pooling != Pooling::kNone;
    int64_t& end = is_pooled ? pooled_end : unpooled_end;
    outputs_[f] = {lookup.out.data + std::min(end, call.out.size * unit), row_bytes, row_bytes};
    end += row_bytes * (is_pooled ? shape.map.BagsOf(f) : lookup.Start(f + 1) - lookup.Start(f));
  }
  return shape.expands ? shape.samples * plan_.width() * unit : unpooled_end;
}

std::optional<Fault> OutputMap::ChooseRows(const CheckedLookup& call, const Lookup& lookup,
                                           int64_t& bad_ids) {
  const RequestShape& shape = call.shape;
  std::optional<Fault> fault;
  if (spread_bytes_ == 0 && !shape.has_inverse) return fault;
  for (int f = 0; f < plan_.feature_count(); ++f) {
    if (!shape.Spreads(f) && !shape.has_inverse) continue;
    const int32_t bags = shape.map.BagsOf(f);
    int32_t* rows = bag_rows_ + shape.map.FirstBag(f);
    std::fill_n(rows, bags, FeatureOutput::kNoSample);
    const int32_t samples = shape.has_inverse ? shape.samples : std::min(shape.samples, 1);
    for (int32_t sample = 0; sample < samples; ++sample) {
      const int64_t bag = shape.BagOfSample(call.request.inverse_indices, f, sample);
      if (bag >= 0 && bag < bags) rows[bag] = sample;
      if (!IsBadInverse(bag, bags)) continue;
      ++bad_ids;
      ++*lookup.features[f].bad_ids;
      if (!fault) fault = Fault::OfInverse(f, bags, int64_t{f} * shape.samples + sample, bag);
    }
  }
  return fault;
}

// It takes a few samples at a time, so that the cache lines which neighbouring features share are
// still in the cache for the second.
void OutputMap::Spread(const CheckedLookup& call, int32_t begin, int32_t end) const {
  constexpr int32_t kSamplesAtOnce = 16;
  const RequestShape& shape = call.shape;
  for (int32_t first = begin; first < end; first += kSamplesAtOnce) {
    for (int f = 0; f < plan_.feature_count(); ++f) {
      const FeatureOutput& output = outputs_[f];
      if (output.rows == nullptr) continue;
      const int32_t bags = shape.map.BagsOf(f);
      for (int32_t sample = first; sample < std::min(first + kSamplesAtOnce, end); ++sample) {
        const int64_t bag = shape.BagOfSample(call.request.inverse_indices, f, sample);
        const int32_t row = bag >= 0 && bag < bags ? output.rows[bag] : FeatureOutput::kNoSample;
        uint8_t* to = output.data + sample * output.stride;
        if (row == FeatureOutput::kNoSample) {
          std::memset(to, 0, output.row_bytes);
        } else if (row != sample) {
          std::memcpy(to, output.data + row * output.stride, output.row_bytes);
        }
      }
    }
  }
}

}  // namespace tbe::cpu
