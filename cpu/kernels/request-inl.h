// This file has the vector kernels that read a request. One checks the offsets, and the other
// checks the ids and turns them into the addresses of rows.

// Highway includes this file once for each target.
#if defined(TBE_CPU_REQUEST_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef TBE_CPU_REQUEST_INL_H_
#undef TBE_CPU_REQUEST_INL_H_
#else
#define TBE_CPU_REQUEST_INL_H_
#endif

#include <algorithm>
#include <cstdint>
#include <type_traits>

#include "cpu/kernels/decode-inl.h"
#include "hwy/highway.h"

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

using Addresses = hn::ScalableTag<uint64_t>;

// Loads ids as unsigned, so that a negative id becomes too large for any table.
HWY_INLINE hn::Vec<Addresses> LoadIds(const int64_t* ids) {
  return hn::BitCast(Addresses(), hn::LoadU(hn::ScalableTag<int64_t>(), ids));
}

HWY_INLINE hn::Vec<Addresses> LoadIds(const int32_t* ids) {
  const auto narrow = hn::LoadU(hn::Rebind<int32_t, Addresses>(), ids);
  return hn::BitCast(Addresses(), hn::PromoteTo(hn::ScalableTag<int64_t>(), narrow));
}

// Returns true only if every id has a row. It is a quick test, which may also return false for the
// largest ids of a table with more than 2^31 rows.
template <typename Id>
HWY_INLINE bool AllHaveRows(const Id* ids, int64_t count, int64_t rows) {
  const hn::ScalableTag<std::make_unsigned_t<Id>> d;
  constexpr int64_t kStep = hn::MaxLanes(d);
  const auto load = [&](int64_t i) HWY_ATTR {
    return hn::BitCast(d, hn::LoadU(hn::ScalableTag<Id>(), ids + i));
  };
  auto largest = load(count - kStep);
  HWY_UNROLL(2)
  for (int64_t i = 0; i < count - kStep; i += kStep) largest = hn::Max(largest, load(i));
  return hn::AllTrue(d, hn::Lt(largest, hn::Set(d, std::min<int64_t>(rows, INT32_MAX))));
}

template <typename Id>
Misses FindRowsOf(const TableLayout& table, const Id* ids, int64_t count, const uint8_t** rows) {
  if (count < kLanes) return ScalarKernels().find_rows(table, {ids, count}, rows);
  const Addresses d;
  constexpr int64_t kStep = hn::MaxLanes(d);
  const hn::Repartition<uint32_t, Addresses> halves;
  const hn::Repartition<uint8_t, Addresses> bytes;  // Bytes may alias the pointers.
  const auto stride = hn::Set(halves, table.stride);
  const auto first_row = hn::Set(d, reinterpret_cast<uintptr_t>(table.data));
  const auto address_of = [&](hn::Vec<Addresses> id) HWY_ATTR {
    return hn::Add(first_row, hn::MulEven(hn::BitCast(halves, id), stride));
  };
  const auto store = [&](hn::Vec<Addresses> addresses, int64_t i) HWY_ATTR {
    hn::StoreU(hn::BitCast(bytes, addresses), bytes, reinterpret_cast<uint8_t*>(rows + i));
  };
  const int64_t last = count - kStep;  // The last step may overlap the one before.
  if (AllHaveRows(ids, count, table.rows)) {
    HWY_UNROLL(2)
    for (int64_t i = 0; i < last; i += kStep) store(address_of(LoadIds(ids + i)), i);
    store(address_of(LoadIds(ids + last)), last);
    return {};
  }

  const auto row_count = hn::Set(d, table.rows);
  const auto zero_row = hn::Set(d, reinterpret_cast<uintptr_t>(ZeroRow()));
  // This gathers the bits that are clear in ids without a row. kPrunedId has no clear bit.
  auto clear_bits = hn::Zero(d);
  for (int64_t next = 0; next < count; next += kStep) {
    const int64_t i = std::min(next, last);
    const auto id = LoadIds(ids + i);
    const auto found = hn::Lt(id, row_count);
    store(hn::IfThenElse(found, address_of(id), zero_row), i);
    clear_bits = hn::Or(clear_bits, hn::IfThenZeroElse(found, hn::Not(id)));
  }
  return {true, !hn::AllTrue(d, hn::Eq(clear_bits, hn::Zero(d)))};
}

inline Misses FindRows(const TableLayout& table, const IndexSpan& ids, const uint8_t** rows) {
  return ids.is_int64 ? FindRowsOf(table, static_cast<const int64_t*>(ids.data), ids.size, rows)
                      : FindRowsOf(table, static_cast<const int32_t*>(ids.data), ids.size, rows);
}

}  // namespace tbe::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
