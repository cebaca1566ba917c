// This file has the vector kernel of Pooling::kMax. It compares floats as integers, because the
// processors' own instructions for a maximum do not agree on NaN and on the sign of zero.

// Highway includes this file once for each target.
#if defined(TBE_CPU_MAX_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef TBE_CPU_MAX_INL_H_
#undef TBE_CPU_MAX_INL_H_
#else
#define TBE_CPU_MAX_INL_H_
#endif

#include <cmath>
#include <cstdint>

#include "cpu/kernels/output-inl.h"
#include "cpu/kernels/prefetch.h"
#include "hwy/highway.h"

HWY_BEFORE_NAMESPACE();
namespace tbe::cpu::HWY_NAMESPACE {

// This is MaxOrderOf for a vector. Its result is integers, which it passes as the bits of floats.
HWY_INLINE FloatVec InMaxOrder(FloatVec values) {
  const auto signs = hn::BroadcastSignBit(hn::BitCast(LanesOf<int32_t>(), values));
  return hn::Xor(values,
                 hn::BitCast(Floats(), hn::ShiftRight<1>(hn::BitCast(LanesOf<uint32_t>(), signs))));
}

// This is Kernels::max for one format. `out` holds the greatest values so far, in the order of the
// lanes and as integers, until the last loop.
template <RowFormat kFormat>
void MaxOfRows(const RowList list, int32_t count, float* out) {
  const Floats d;
  const LanesOf<int32_t> di;
  const auto columns = static_cast<int>(RoundUp(list.dim, kLanes));
  for (int at = 0; at < columns; at += kLanes) {
    hn::StoreU(InMaxOrder(hn::Set(d, -INFINITY)), d, out + at);
  }
  const uint8_t* const skipped = SkippedRow();
  for (int64_t i = 0; i < count; ++i) {
    PrefetchBytes(list.rows[i + list.prefetching.ahead], RowBytes(kFormat, columns));
    if (list.rows[i] == skipped) continue;
    PairVec header = hn::Zero(Pair());
    if constexpr (IsInteger(kFormat)) header = LoadHeader<kFormat>(list.rows[i]);
    const uint8_t* from = list.rows[i] + kHeaderBytes<kFormat>;
    for (int at = 0; at < columns; at += kLanes, from += kVectorBytes<kFormat>) {
      FloatVec values = LoadStored<kFormat>(from);
      if constexpr (IsInteger(kFormat))
        values = hn::MulAdd(ScaleOf(header), values, BiasOf(header));
      const auto order = hn::BitCast(di, InMaxOrder(WithCanonicalNans<FloatType::kF32>(values)));
      const auto most = hn::Max(order, hn::BitCast(di, hn::LoadU(d, out + at)));
      hn::StoreU(hn::BitCast(d, most), d, out + at);
    }
  }
  for (int at = 0; at < columns; at += kLanes) {
    hn::StoreU(InOrder<kFormat>(InMaxOrder(hn::LoadU(d, out + at))), d, out + at);
  }
}

}  // namespace tbe::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
