// This file has the search for the scale and the bias that give a row the least squared error.
//
// Sixteen candidates start from the row's range, clipped by different amounts, and sixteen more
// start around the best of those. Each candidate alternates between rounding the elements to codes
// and fitting a straight line through them by least squares. A lane of a vector holds a candidate,
// not an element. So nothing is summed across lanes, and every instruction set gets the same bits.
#if defined(TBE_QUANT_SEARCH_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef TBE_QUANT_SEARCH_INL_H_
#undef TBE_QUANT_SEARCH_INL_H_
#else
#define TBE_QUANT_SEARCH_INL_H_
#endif

#include "hwy/highway.h"
#include "quant/recipe.h"

HWY_BEFORE_NAMESPACE();
namespace tbe::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;

using FloatTag = hn::CappedTag<float, 16>;
using Floats = hn::Vec<FloatTag>;
inline constexpr FloatTag kFloats;
inline constexpr int kLanes = hn::MaxLanes(kFloats);

// Returns the codes of elements from which the bias has been taken, clamped but not yet rounded.
HWY_INLINE Floats UnroundedCodes(Floats above_bias, Floats inverse, Floats max_code) {
  return hn::Clamp(hn::Mul(above_bias, inverse), hn::Zero(kFloats), max_code);
}

// A ScalingSearch searches for the scaling of one row, whose format has an fp16 scale and bias.
class ScalingSearch {
 public:
  // `values` are the row's elements, of which `lo` is the least and `hi` the greatest.
  ScalingSearch(RowFormat format, const float* values, int dim, float lo, float hi)
      : format_(format), values_(values), dim_(dim), lo_(lo), range_(hi - lo) {}

  // Returns the best scaling that it finds, which is `min_max` if none is better.
  RowScaling Improve(const RowScaling& min_max) const {
    // This is the share of the range that one step clips. Codes with fewer bits gain from more
    // clipping.
    const int bits = TraitsOf(format_).bits;
    const float share = bits <= 2 ? 0.1F : bits <= 4 ? 0.03F : 0.0015F;
    const RowScaling coarse = Best({lo_, range_, share * range_}, 1, min_max);
    const float step = kFineStep * coarse.scale;
    return Best({coarse.bias - 1.5F * step, coarse.scale * MaxCode(format_) + 3 * step, step}, 2,
                coarse);
  }

 private:
  static constexpr int kCandidates = 16;
  static constexpr float kFineStep = 0.15F;  // in codes

  // A Grid describes 16 ranges. Each is the range given here, less 0 to 3 steps at either end.
  struct Grid {
    float lo;
    float range;
    float step;
  };

  // Lines holds one straight line, `scale * code + bias`, for each lane's candidate.
  struct Lines {
    Floats scale;
    Floats bias;
  };

  static HWY_INLINE Floats Splat(float value) { return hn::Set(kFloats, value); }

  // Rounds to fp16. A lane that does not fit, or is a NaN, becomes 1, so its candidate is valid but
  // poor.
  static HWY_INLINE Floats ToHalf(Floats values) {
    const auto fits = hn::Le(hn::Abs(values), Splat(65504));
    const hn::Rebind<hwy::float16_t, FloatTag> halves;
    return hn::PromoteTo(kFloats, hn::DemoteTo(halves, hn::IfThenElse(fits, values, Splat(1))));
  }

  // Fits each candidate of the grid `fits` times. Returns the best of them, or `rival` if none
  // beats it.
  RowScaling Best(const Grid& grid, int fits, const RowScaling& rival) const {
    HWY_ALIGN float scales[kCandidates];
    HWY_ALIGN float biases[kCandidates];
    HWY_ALIGN float errors[kCandidates];
    for (int first = 0; first < kCandidates; first += kLanes) {
      Lines lines = Start(grid, first);
      for (int fit = 0; fit < fits; ++fit) lines = Fit(lines);
      // The rival takes the place of candidate 0, so that its error is summed in the same way as
      // theirs.
      const auto is_rival = hn::FirstN(kFloats, first == 0 ? 1 : 0);
      lines = {hn::IfThenElse(is_rival, Splat(rival.scale), ToHalf(lines.scale)),
               hn::IfThenElse(is_rival, Splat(rival.bias), ToHalf(lines.bias))};
      hn::Store(lines.scale, kFloats, scales + first);
      hn::Store(lines.bias, kFloats, biases + first);
      hn::Store(SquaredErrors(lines), kFloats, errors + first);
    }
    // The margin covers the rounding of the sums, so that a winner is truly better.
    float least = errors[0] * (1 - static_cast<float>(dim_ + 4) * 0x1p-22F);
    int best = 0;
    for (int i = 1; i < kCandidates; ++i) {
      best = errors[i] < least ? i : best;
      least = errors[i] < least ? errors[i] : least;
    }
    return best == 0 ? rival : HalfScaling(RoundToHalf(scales[best]), RoundToHalf(biases[best]));
  }

  HWY_INLINE Lines Start(const Grid& grid, int first) const {
    HWY_ALIGN static constexpr float kBelow[] = {3, 3, 3, 3, 2, 2, 2, 2, 1, 1, 1, 1, 0, 0, 0, 0};
    HWY_ALIGN static constexpr float kAbove[] = {3, 2, 1, 0, 3, 2, 1, 0, 3, 2, 1, 0, 3, 2, 1, 0};
    const Floats below = hn::Mul(hn::Load(kFloats, kBelow + first), Splat(grid.step));
    const Floats above = hn::Mul(hn::Load(kFloats, kAbove + first), Splat(grid.step));
    return {hn::Div(hn::Sub(hn::Sub(Splat(grid.range), below), above), Splat(MaxCode(format_))),
            hn::Add(Splat(grid.lo), below)};
  }

  // Returns `1 / scale`, or 0 for a scale that is about zero or a NaN. The codes must never be
  // NaNs, because instruction sets clamp those differently.
  static HWY_INLINE Floats Inverse(Floats scale) {
    const auto usable = hn::Gt(hn::Abs(scale), Splat(0x1p-64F));
    return hn::IfThenElseZero(usable, hn::Div(Splat(1), scale));
  }

  // Rounds the elements to codes with `lines`, and returns the least-squares lines through those
  // codes.
  HWY_INLINE Lines Fit(const Lines& lines) const {
    const Floats inverse = Inverse(lines.scale);
    const Floats max_code = Splat(MaxCode(format_));
    Floats sum_q = hn::Zero(kFloats);
    Floats sum_qq = sum_q;
    Floats sum_qx = sum_q;
    Floats sum_x = sum_q;
    for (int j = 0; j < dim_; ++j) {
      // Without this subtraction, a large mean could swamp the sums.
      const Floats x = hn::Sub(Splat(values_[j]), lines.bias);
      const Floats q = hn::Round(UnroundedCodes(x, inverse, max_code));
      sum_q = hn::Add(sum_q, q);
      sum_qq = hn::MulAdd(q, q, sum_qq);  // The product is exact, so fusing changes nothing.
      sum_qx = hn::Add(sum_qx, hn::Mul(q, x));
      sum_x = hn::Add(sum_x, x);
    }
    const Floats share = Splat(1 / static_cast<float>(dim_));
    const Floats mean_q = hn::Mul(sum_q, share);
    const Floats spread = hn::Sub(sum_qq, hn::Mul(mean_q, sum_q));
    const Floats slope = hn::Div(hn::Sub(sum_qx, hn::Mul(mean_q, sum_x)), spread);
    const Floats scale = hn::IfThenElse(hn::Gt(spread, Splat(0.25F)), slope, lines.scale);
    return {scale, hn::Add(lines.bias, hn::Sub(hn::Mul(sum_x, share), hn::Mul(scale, mean_q)))};
  }

  // Returns each candidate's squared error. The product of a code and an fp16 scale is exact, so
  // these are the errors that a lookup will show.
  HWY_INLINE Floats SquaredErrors(const Lines& lines) const {
    const Floats inverse = Inverse(lines.scale);
    const Floats max_code = Splat(MaxCode(format_));
    Floats sum = hn::Zero(kFloats);
    for (int j = 0; j < dim_; ++j) {
      const Floats x = Splat(values_[j]);
      const Floats q = hn::Round(UnroundedCodes(hn::Sub(x, lines.bias), inverse, max_code));
      const Floats error = hn::Sub(x, hn::MulAdd(q, lines.scale, lines.bias));
      sum = hn::Add(sum, hn::Mul(error, error));
    }
    return hn::IfThenElse(hn::Eq(lines.scale, hn::Zero(kFloats)), hn::Inf(kFloats), sum);
  }

  RowFormat format_;
  const float* values_;
  int dim_;
  float lo_;
  float range_;
};

}  // namespace tbe::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
