// The kernels that read a request: its offsets and its ids.

// Highway includes this file once for each target.
#if defined(TBE_CPU_REQUEST_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef TBE_CPU_REQUEST_INL_H_
#undef TBE_CPU_REQUEST_INL_H_
#else
#define TBE_CPU_REQUEST_INL_H_
#endif

#include <algorithm>
#include <cstdint>

#include "hwy/highway.h"
#include "tbe/cpu/decode-inl.h"

HWY_BEFORE_NAMESPACE();
namespace tbe::cpu::HWY_NAMESPACE {

inline bool NeverFall(const int32_t* offsets, int32_t count) {
  const LanesOf<int32_t> d;
  auto falls = hn::MaskFalse(d);
  int32_t i = 0;
  for (; i + kLanes <= count; i += kLanes) {
    falls = hn::Or(falls, hn::Lt(hn::LoadU(d, offsets + i + 1), hn::LoadU(d, offsets + i)));
  }
  return hn::AllFalse(d, falls) && std::is_sorted(offsets + i, offsets + count + 1);
}

template <typename Id>
Misses FindRowsOf(const TableLayout& table, const Id* ids, int64_t count, const uint8_t** rows) {
  const hn::ScalableTag<uint64_t> d;
  const hn::Rebind<Id, decltype(d)> id_lanes;
  const hn::Repartition<uint32_t, decltype(d)> halves;
  constexpr int64_t kStep = hn::MaxLanes(d);
  if (count < kStep) return ScalarKernels().find_rows(table, {ids, count}, rows);

  const auto row_count = hn::Set(d, table.rows);
  const auto stride = hn::Set(halves, table.stride);
  const auto first_row = hn::Set(d, reinterpret_cast<uintptr_t>(table.data));
  const auto zero_row = hn::Set(d, reinterpret_cast<uintptr_t>(ZeroRow()));
  auto all_found = hn::FirstN(d, kStep);
  auto clear_bits = hn::Zero(d);  // of the ids that have no row; kPrunedId has none
  for (int64_t next = 0; next < count; next += kStep) {
    const int64_t i = std::min(next, count - kStep);
    hn::Vec<decltype(d)> id;
    if constexpr (sizeof(Id) == sizeof(uint64_t)) {
      id = hn::BitCast(d, hn::LoadU(id_lanes, ids + i));
    } else {
      id = hn::BitCast(d, hn::PromoteTo(hn::ScalableTag<int64_t>(), hn::LoadU(id_lanes, ids + i)));
    }
    auto address = hn::Add(first_row, hn::MulEven(hn::BitCast(halves, id), stride));
    const auto found = hn::Lt(id, row_count);
    address = hn::IfThenElse(found, address, zero_row);
    all_found = hn::And(all_found, found);
    clear_bits = hn::Or(clear_bits, hn::IfThenZeroElse(found, hn::Not(id)));
    // As bytes, which may stand for pointers.
    const hn::Repartition<uint8_t, decltype(d)> bytes;
    hn::StoreU(hn::BitCast(bytes, address), bytes, reinterpret_cast<uint8_t*>(rows + i));
  }
  return {!hn::AllTrue(d, all_found), !hn::AllTrue(d, hn::Eq(clear_bits, hn::Zero(d)))};
}

inline Misses FindRows(const TableLayout& table, const IndexSpan& ids, const uint8_t** rows) {
  return ids.is_int64 ? FindRowsOf(table, static_cast<const int64_t*>(ids.data), ids.size, rows)
                      : FindRowsOf(table, static_cast<const int32_t*>(ids.data), ids.size, rows);
}

}  // namespace tbe::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
