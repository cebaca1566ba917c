// These kernels take one element at a time. They serve processors that have none of the instruction
// sets in vector_kernels.cc, and rows that the vector kernels cannot take.
#include <algorithm>
#include <cmath>
#include <cstring>

#include "cpu/kernels/kernels.h"
#include "quant/recipe.h"
#include "quant/scalar.h"
#include "tbe/internal/lookup/summation.h"

namespace tbe::cpu {
namespace {

bool NeverFall(const int32_t* offsets, int32_t count) {
  return std::is_sorted(offsets, offsets + count + 1);
}

Misses FindRows(const TableLayout& table, const IndexSpan& ids, const uint8_t** rows) {
  Misses misses;
  for (int64_t i = 0; i < ids.size; ++i) {
    const int64_t id = ids[i];
    const bool found = id >= 0 && id < table.rows;
    rows[i] = found ? table.row(static_cast<uint32_t>(id)) : ZeroRow();
    misses.any |= !found;
    misses.not_pruned |= !found && id != kPrunedId;
  }
  return misses;
}

float SumRun(const RowList& list, int32_t begin, int32_t end, int column) {
  float sum = 0;
  float biases = 0;
  for (int32_t i = begin; i < end; ++i) {
    const RowHeader header = LoadHeader(list.format, list.rows[i]);
    const float stored = LoadStored(list.format, list.rows[i], column);
    const float weight = list.weights != nullptr ? list.weights[i] : 1.0F;
    sum = std::fma(weight * header.scale, stored, sum);
    biases = std::fma(weight, header.bias, biases);
  }
  return IsInteger(list.format) ? sum + biases : sum;
}

int32_t Pool(const RowList& list, const BagList& bags, const Destination& out) {
  int32_t bag = 0;
  for (; bag < bags.count && bags.offsets[bag + 1] <= bags.limit; ++bag) {
    const int32_t begin = bags.offsets[bag] - bags.offsets[0];
    const int32_t end = bags.offsets[bag + 1] - bags.offsets[0];
    if (end - begin > kSegmentLength) break;
    for (int column = 0; column < list.dim; ++column) {
      float sum = SumRun(list, begin, std::min(begin + kRunLength, end), column);
      for (int32_t run = begin + kRunLength; run < end; run += kRunLength) {
        sum += SumRun(list, run, std::min(run + kRunLength, end), column);
      }
      if (bags.mean && begin != end) sum *= 1.0F / static_cast<float>(end - begin);
      StoreFloat(out.type, sum, out.data + bag * out.stride, column);
    }
  }
  return bag;
}

void Max(const RowList& list, int32_t count, float* out) {
  for (int column = 0; column < list.dim; ++column) {
    int32_t most = MaxOrderOf(BitCast<int32_t>(-INFINITY));
    for (int32_t i = 0; i < count; ++i) {
      if (list.rows[i] == SkippedRow()) continue;
      int32_t bits;
      StoreFloat(FloatType::kF32, DecodeElement(list.format, list.rows[i], column), &bits, 0);
      most = std::max(most, MaxOrderOf(bits));
    }
    out[column] = BitCast<float>(MaxOrderOf(most));
  }
}

void Expand(const RowList& list, int32_t count, const Destination& out) {
  for (int32_t i = 0; i < count; ++i) {
    for (int column = 0; column < list.dim; ++column) {
      const float value = DecodeElement(list.format, list.rows[i], column);
      StoreFloat(out.type, value, out.data + i * out.stride, column);
    }
  }
}

void Gather(const RowList& list, int32_t count, const Destination& out) {
  for (int32_t i = 0; i < count; ++i) {
    std::memcpy(out.data + i * out.stride, list.rows[i], out.stride);
  }
}

}  // namespace

const uint8_t* ZeroRow() {
  // This is never written. It is not `const`, so that it takes no room in the binary.
  alignas(kCacheLine) static uint8_t zeros[RowBytes(RowFormat::kFp32, kMaxDim) + kCacheLine];
  return zeros;
}

const Kernels& ScalarKernels() {
  static constexpr Kernels kKernels = {"scalar", 1, NeverFall, FindRows, Pool, Max, Expand, Gather};
  return kKernels;
}

}  // namespace tbe::cpu
