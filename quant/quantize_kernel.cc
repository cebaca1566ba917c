// This is the CPU's quantizer, written with Highway's portable vectors. A lane of a vector holds
// one element. For each row it finds the range, chooses a scale and a bias (recipe.h and
// search-inl.h), and then encodes and packs the elements.
#include "quant/quantize_kernel.h"

#include <algorithm>
#include <cfloat>
#include <cmath>
#include <cstring>

#include "quant/dispatch.h"
#include "quant/recipe.h"
#include "quant/row_fate.h"

// Newer instruction sets have nothing that this needs, and each costs seconds to compile.
#ifndef HWY_DISABLED_TARGETS
#define HWY_DISABLED_TARGETS \
  (~(HWY_AVX3 | HWY_AVX2 | HWY_SSE2 | HWY_NEON_WITHOUT_AES | HWY_EMU128 | HWY_SCALAR))
#endif

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "quant/quantize_kernel.cc"
#include "hwy/foreach_target.h"  // must precede highway.h
// (keeps clang-format from sorting the two)
#include "hwy/highway.h"
#include "quant/search-inl.h"

HWY_BEFORE_NAMESPACE();
namespace tbe::HWY_NAMESPACE {
namespace {

template <typename T>
using Lanes = hn::Rebind<T, FloatTag>;
using Words = hn::Vec<Lanes<uint32_t>>;
constexpr Lanes<uint32_t> kWords;
constexpr Lanes<int32_t> kInts;
constexpr int kFloatsInCacheLine = 16;

// Loads `count` lanes. Memory is read and written as bytes, since rows have no alignment.
template <typename Tag>
HWY_INLINE hn::Vec<Tag> LoadLanes(Tag tag, const uint8_t* from, int count) {
  const hn::Repartition<uint8_t, Tag> bytes;
  return hn::BitCast(tag, count == kLanes
                              ? hn::LoadU(bytes, from)
                              : hn::LoadN(bytes, from, count * sizeof(hn::TFromD<Tag>)));
}

template <typename Vector>
HWY_INLINE void StoreElements(Vector packed, int bits, int count, uint8_t* to) {
  const hn::Repartition<uint8_t, hn::DFromV<Vector>> bytes;
  if (count == kLanes) return hn::StoreU(hn::BitCast(bytes, packed), bytes, to);
  hn::StoreN(hn::BitCast(bytes, packed), bytes, to, (count * bits + 7) / 8);
}

#define TBE_INLINE_LAMBDA HWY_ATTR __attribute__((always_inline))

// A FloatRow is one row of the input, of any float type.
struct FloatRow {
  const uint8_t* data;
  int dim;
  FloatType type;

  // Returns `count` elements from `column` on, as fp32. The other lanes are zero.
  HWY_INLINE Floats Load(ptrdiff_t column, int count) const {
    static_assert(std::size(kQuantizableTypes) == 3, "the CPU cannot quantize this type");
    if (type == FloatType::kF32) return LoadLanes(kFloats, data + column * 4, count);
    const auto bits = LoadLanes(Lanes<uint16_t>(), data + column * 2, count);
    if (type == FloatType::kBf16) {
      return hn::BitCast(kFloats, hn::ShiftLeft<16>(hn::PromoteTo(kWords, bits)));
    }
    return hn::PromoteTo(kFloats, hn::BitCast(Lanes<hwy::float16_t>(), bits));
  }

  // Calls `visit(values, column, count)` for each vector of the row, from `column` on.
  template <typename Visit>
  HWY_INLINE void ForEach(const Visit& visit, ptrdiff_t column = 0) const {
    // The common type gets a loop without the other types' branches.
    for (; type == FloatType::kF32 && column + kLanes <= dim; column += kLanes) {
      visit(Load(column, kLanes), column, kLanes);
    }
    for (; column + kLanes <= dim; column += kLanes) visit(Load(column, kLanes), column, kLanes);
    if (column < dim) visit(Load(column, dim - column), column, dim - column);
  }
};

struct Range {
  float lo;
  float hi;
};

// Returns the bits of `values`. The lanes from `count` on get a copy of the first lane, so that
// they change no minimum or maximum.
HWY_INLINE Words FilledBits(Floats values, int count) {
  const Words bits = hn::BitCast(kWords, values);
  if (count == kLanes) return bits;
  return hn::IfThenElse(hn::FirstN(kWords, count), bits, hn::BroadcastLane<0>(bits));
}

// Returns the least and the greatest element in the order of FlipOrder, without calling that for
// each element. If the row has both signs, its least element has the greatest bits when they are
// read as unsigned, and its greatest element has the greatest bits when they are read as signed.
HWY_INLINE Range RangeOf(const FloatRow& row) {
  Words as_unsigned = hn::Zero(kWords);
  auto as_signed = hn::Set(kInts, INT32_MIN);
  row.ForEach([&](Floats values, ptrdiff_t, int count) TBE_INLINE_LAMBDA {
    as_unsigned = hn::Max(as_unsigned, FilledBits(values, count));
    as_signed = hn::Max(as_signed, hn::BitCast(kInts, FilledBits(values, count)));
  });
  const uint32_t lo = hn::ReduceMax(kWords, as_unsigned);
  const auto hi = static_cast<uint32_t>(hn::ReduceMax(kInts, as_signed));
  if (HWY_LIKELY(lo != hi)) return {BitCast<float>(lo), BitCast<float>(hi)};

  // All the elements have one sign, so both maxima have found the end that is farther from zero.
  Words least = hn::Set(kWords, UINT32_MAX);
  row.ForEach([&](Floats values, ptrdiff_t, int count)
                  TBE_INLINE_LAMBDA { least = hn::Min(least, FilledBits(values, count)); });
  const auto near = BitCast<float>(hn::ReduceMin(kWords, least));
  const auto far = BitCast<float>(lo);
  return std::signbit(far) ? Range{far, near} : Range{near, far};
}

// An Encoded holds elements as a row stores them, one in each lane, and the values that they stand
// for.
struct Encoded {
  Words bits;
  Floats values;
};

// Rounds to a narrower float in the way that RoundToHalf does. That float has `kBits` bits, one of
// which is its sign, and its subnormals must be normal in fp32.
template <int kBits, int kMantissaBits, int kExponentBias>
HWY_INLINE Encoded Narrow(Floats values) {
  constexpr uint32_t kLeastExponent = 128 - kExponentBias;
  const Floats magnitude = hn::Abs(values);
  const Words least = hn::Set(kWords, kLeastExponent);
  const Words exponent = hn::Max(hn::ShiftRight<23>(hn::BitCast(kWords, magnitude)), least);
  const Words power = hn::ShiftLeft<23>(hn::Add(exponent, hn::Set(kWords, 23 - kMantissaBits)));
  const Floats sum = hn::Add(magnitude, hn::BitCast(kFloats, power));
  const Words sign = hn::ShiftLeft<kBits - 1>(hn::ShiftRight<31>(hn::BitCast(kWords, values)));
  const Words rest = hn::Add(hn::ShiftLeft<kMantissaBits>(hn::Sub(exponent, least)),
                             hn::Sub(hn::BitCast(kWords, sum), power));
  return {hn::Or(sign, rest), hn::CopySign(hn::Sub(sum, hn::BitCast(kFloats, power)), values)};
}

template <RowFormat kFormat>
HWY_INLINE Encoded Encode(Floats values, const RowScaling& scaling) {
  constexpr ElementKind kElement = TraitsOf(kFormat).element;
  const Words bits = hn::BitCast(kWords, values);
  if constexpr (kElement == ElementKind::kFp32) {
    return {bits, values};
  } else if constexpr (kElement == ElementKind::kBf16) {
    const Words odd = hn::And(hn::ShiftRight<16>(bits), hn::Set(kWords, 1));
    const Words top = hn::ShiftRight<16>(hn::Add(hn::Add(bits, odd), hn::Set(kWords, 0x7FFF)));
    return {top, hn::BitCast(kFloats, hn::ShiftLeft<16>(top))};
  } else if constexpr (kElement == ElementKind::kFp16) {
    return Narrow<16, 10, 15>(values);
  } else if constexpr (kElement == ElementKind::kFp8) {
    return Narrow<8, 3, 7>(values);
  } else {
    static_assert(kElement == ElementKind::kCode, "the CPU cannot encode this format");
    const Floats bias = hn::Set(kFloats, scaling.bias);
    // Adding 2^23 rounds to nearest even, and leaves the code in the low bits.
    const Floats power = hn::Set(kFloats, 0x1p23F);
    const Floats sum =
        hn::Add(UnroundedCodes(hn::Sub(values, bias), hn::Set(kFloats, scaling.inverse),
                               hn::Set(kFloats, MaxCode(kFormat))),
                power);
    return {hn::BitCast(kWords, hn::Xor(sum, power)),
            hn::MulAdd(hn::Sub(sum, power), hn::Set(kFloats, scaling.scale), bias)};
  }
}

// Packs codes that have a byte each, so that each takes only kBits.
template <int kBits, typename Bytes>
HWY_INLINE auto PackBytes(Bytes codes) {
  if constexpr (kBits == 8) {
    return codes;
  } else {
    static_assert(kBits == 2 || kBits == 4, "the CPU cannot pack elements of this width");
    const hn::Repartition<hwy::UnsignedFromSize<8 / kBits>, hn::DFromV<Bytes>> tag;
    auto groups = hn::BitCast(tag, codes);
    groups = hn::Or(groups, hn::ShiftRight<8 - kBits>(groups));
    if constexpr (kBits == 2) groups = hn::Or(groups, hn::ShiftRight<12>(groups));
    return hn::TruncateTo(hn::Rebind<uint8_t, decltype(tag)>(), groups);
  }
}

// Packs elements that have a 32-bit lane each, so that each takes only kBits.
template <int kBits>
HWY_INLINE auto Pack(Words elements) {
  if constexpr (kBits == 32) {
    return elements;
  } else if constexpr (kBits == 16) {
    return hn::TruncateTo(Lanes<uint16_t>(), elements);
  } else {
    return PackBytes<kBits>(hn::TruncateTo(Lanes<uint8_t>(), elements));
  }
}

// Returns the codes of four vectors from `column` on, a byte each. Narrowing four vectors together
// takes a third of the shuffles, and clamps the codes on the way.
template <RowFormat kFormat>
HWY_INLINE auto EncodeFour(const FloatRow& row, const RowScaling& scaling, ptrdiff_t column) {
  const hn::Repartition<int16_t, FloatTag> shorts;
  const hn::Repartition<uint8_t, FloatTag> bytes;
  const auto rounded = [&](ptrdiff_t i) TBE_INLINE_LAMBDA {
    const Floats values = row.Load(column + i * kLanes, kLanes);
    return hn::NearestInt(hn::Mul(hn::Sub(values, hn::Set(kFloats, scaling.bias)),
                                  hn::Set(kFloats, scaling.inverse)));
  };
  return hn::Min(hn::OrderedDemote2To(bytes, hn::OrderedDemote2To(shorts, rounded(0), rounded(1)),
                                      hn::OrderedDemote2To(shorts, rounded(2), rounded(3))),
                 hn::Set(bytes, static_cast<uint8_t>(MaxCode(kFormat))));
}

// Writes one packed row. It prefetches the `upcoming` row as it goes, because the memory would
// otherwise be idle until that row's range is taken.
template <RowFormat kFormat>
HWY_INLINE void WriteRow(const FloatRow row, const RowScaling scaling, uint8_t* out,
                         const uint8_t* upcoming) {
  constexpr int kBits = TraitsOf(kFormat).bits;
  const auto prefetch = [&](ptrdiff_t column) TBE_INLINE_LAMBDA {
    __builtin_prefetch(upcoming + column * ElementBytes(row.type), /*rw=*/0, /*locality=*/2);
  };
  std::memcpy(out, &scaling.header, TraitsOf(kFormat).header_bytes);
  out += TraitsOf(kFormat).header_bytes;
  ptrdiff_t first = 0;
  if constexpr (IsInteger(kFormat)) {
    for (; first + 4 * kLanes <= row.dim; first += 4 * kLanes) {
      for (int i = 0; i < 4 * kLanes; i += kFloatsInCacheLine) prefetch(first + i);
      StoreElements(PackBytes<kBits>(EncodeFour<kFormat>(row, scaling, first)), kBits, kLanes,
                    out + (first * kBits >> 3));
    }
  }
  const auto write = [&](Floats values, ptrdiff_t column, int count) TBE_INLINE_LAMBDA {
    prefetch(column);
    Words elements = Encode<kFormat>(values, scaling).bits;
    if (count != kLanes) elements = hn::IfThenElseZero(hn::FirstN(kWords, count), elements);
    StoreElements(Pack<kBits>(elements), kBits, count, out + (column * kBits >> 3));
  };
  row.ForEach(write, first);
}

// Returns the error of one row, whose number is `number`.
template <RowFormat kFormat>
HWY_INLINE QuantizationError MeasureRow(const FloatRow& row, Range range, const RowScaling& scaling,
                                        int64_t number) {
  // The sums are in units of the largest element, so that no square overflows or vanishes.
  const float unit = std::max(std::max(-range.lo, range.hi), FLT_MIN);
  const Floats per_unit = hn::Set(kFloats, 1 / unit);
  Floats errors = hn::Zero(kFloats);
  Floats norms = errors;
  row.ForEach([&](Floats values, ptrdiff_t, int count) TBE_INLINE_LAMBDA {
    Floats error = hn::Mul(hn::Sub(values, Encode<kFormat>(values, scaling).values), per_unit);
    if (count != kLanes) error = hn::IfThenElseZero(hn::FirstN(kFloats, count), error);
    errors = hn::MulAdd(error, error, errors);
    norms = hn::MulAdd(hn::Mul(values, per_unit), hn::Mul(values, per_unit), norms);
  });
  const float error = hn::ReduceSum(kFloats, errors);
  const float norm = hn::ReduceSum(kFloats, norms);
  const double squared_unit = double{unit} * unit;
  if (error == 0) return {0, norm * squared_unit};
  return {error * squared_unit, norm * squared_unit, number, std::sqrt(error / norm)};
}

// This is FateOfRow for a tiny row, a vector at a time. It must make the same roundings, so it
// fuses no multiplication with an addition.
template <RowFormat kFormat>
HWY_NOINLINE RowFate JudgeTinyRow(const FloatRow row, float magnitude, const RowScaling scaling) {
  const Floats factor = hn::Set(kFloats, ExcessFactor(magnitude));
  auto excess = hn::Zero(kInts);
  row.ForEach([&](Floats values, ptrdiff_t, int count) TBE_INLINE_LAMBDA {
    const Encoded encoded = Encode<kFormat>(values, scaling);
    Floats stored = encoded.values;
    if constexpr (IsInteger(kFormat)) {
      const Floats codes = hn::ConvertTo(kFloats, hn::BitCast(kInts, encoded.bits));
      stored =
          hn::Add(hn::Mul(codes, hn::Set(kFloats, scaling.scale)), hn::Set(kFloats, scaling.bias));
    }
    const Floats size = hn::Mul(hn::Mul(values, hn::Set(kFloats, kExcessBoost)), factor);
    const Floats twice_error =
        hn::Mul(hn::Mul(hn::Sub(values, stored), hn::Set(kFloats, 2 * kExcessBoost)), factor);
    Floats terms = hn::Sub(hn::Mul(twice_error, twice_error), hn::Mul(size, size));
    if (count != kLanes) terms = hn::IfThenElseZero(hn::FirstN(kFloats, count), terms);
    excess = hn::Add(excess, hn::NearestInt(terms));
  });
  return FateOfTinyRow(magnitude, hn::ReduceSum(kInts, excess));
}

HWY_NOINLINE RowScaling Search(RowFormat format, const FloatRow& row, Range range,
                               const RowScaling& min_max) {
  HWY_ALIGN float widened[kMaxDim];
  row.ForEach([&](Floats values, ptrdiff_t column, int)
                  TBE_INLINE_LAMBDA { hn::Store(values, kFloats, widened + column); });
  return ScalingSearch(format, widened, row.dim, range.lo, range.hi).Improve(min_max);
}

#undef TBE_INLINE_LAMBDA

// Quantizes all the job's rows. It takes a few rows through each step together, because a row's
// reductions and two divisions form one long chain, and the chains of several rows can overlap. It
// is flattened because a call to MinMaxScaling would cost a sixth of the speed.
template <RowFormat kFormat>
HWY_FLATTEN absl::Status QuantizeAs(const QuantizeJob& job) {
  constexpr int kMaxBatch = 8;
  // Larger batches would leave the memory idle for longer between prefetches.
  constexpr int kBatchElements = 1280;
  const FloatRows floats = job.floats;
  const auto* data = static_cast<const uint8_t*>(floats.data);
  const int64_t float_stride = floats.stride_bytes();
  const int64_t stride = job.encoding.stride;
  const int row_bytes = RowBytes(kFormat, floats.dim);
  const bool search =
      TraitsOf(kFormat).scale == ScaleType::kFp16 && job.encoding.method == QuantizeMethod::kSearch;
  const int batch = std::clamp(kBatchElements / floats.dim, 1, kMaxBatch);
  FloatRow rows[kMaxBatch];
  Range ranges[kMaxBatch];
  RowScaling scalings[kMaxBatch];
  RowCensus& census = *job.census;
  int64_t ordinary = floats.rows;
  for (int64_t first = 0; first < floats.rows; first += batch) {
    const int count = static_cast<int>(std::min<int64_t>(batch, floats.rows - first));
    const int64_t number = job.first_row + first;
    for (int i = 0; i < count; ++i) {
      rows[i] = {data + (first + i) * float_stride, floats.dim, floats.type};
      ranges[i] = RangeOf(rows[i]);
    }
    for (int i = 0; i < count; ++i) {
      scalings[i] = MinMaxScaling<kFormat>(ranges[i].lo, ranges[i].hi);
      if (!scalings[i].fits) return RefuseRow(kFormat, number + i, ranges[i].lo, ranges[i].hi);
      if (const float magnitude = RowMagnitude(ranges[i].lo, ranges[i].hi);
          HWY_UNLIKELY(magnitude < LimitsOf(kFormat).tiny)) {
        --ordinary;
        ++census[magnitude == 0 ? RowFate::kZero
                                : JudgeTinyRow<kFormat>(rows[i], magnitude, scalings[i])];
      }
      if (search) scalings[i] = Search(kFormat, rows[i], ranges[i], scalings[i]);
    }
    for (int i = 0; i < count; ++i) {
      uint8_t* out = job.out + (first + i) * stride;
      const int64_t ahead = first + i + batch < floats.rows ? batch * float_stride : 0;
      WriteRow<kFormat>(rows[i], scalings[i], out, rows[i].data + ahead);
      if (stride != row_bytes) std::memset(out + row_bytes, 0, stride - row_bytes);
    }
    for (int i = 0; job.error != nullptr && i < count; ++i) {
      job.error->Add(MeasureRow<kFormat>(rows[i], ranges[i], scalings[i], number + i));
    }
  }
  census[RowFate::kOrdinary] += ordinary;
  return absl::OkStatus();
}

HWY_NOINLINE absl::Status Quantize(const QuantizeJob& job) {
  return Dispatch<kRowFormats>(job.encoding.format,
                               [&](auto format) HWY_ATTR { return QuantizeAs<format()>(job); });
}

}  // namespace
}  // namespace tbe::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tbe {

HWY_EXPORT(Quantize);

absl::Status RunQuantizeKernel(const QuantizeJob& job) {
  return HWY_DYNAMIC_DISPATCH(Quantize)(job);
}

}  // namespace tbe
#endif
