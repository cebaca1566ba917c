#include "tbe/internal/lookup/reference.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <vector>

#include "absl/base/attributes.h"
#include "absl/functional/function_ref.h"
#include "quant/float_env.h"
#include "quant/scalar.h"
#include "tbe/internal/lookup/summation.h"
#include "tbe/internal/lookup/validate.h"
#include "tbe/status_macros.h"

namespace tbe::reference {
namespace {

float SumRun(const TableLayout& table, const Request& request, int64_t begin, int64_t end,
             int column) {
  float sum = 0;
  float biases = 0;
  for (int64_t i = begin; i < end; ++i) {
    const uint32_t number = FindRow(table, request.indices[i]);
    if (number == kNoRow) continue;
    const uint8_t* row = table.row(number);
    const float weight = request.weights != nullptr ? request.weights[i] : 1.0F;
    const float stored = LoadStored(table.format, row, column);
    if (IsInteger(table.format)) {
      const RowHeader header = LoadHeader(table.format, row);
      sum = std::fma(weight * header.scale, stored, sum);
      biases = std::fma(weight, header.bias, biases);
    } else {
      sum = std::fma(weight, stored, sum);
    }
  }
  return IsInteger(table.format) ? sum + biases : sum;
}

ABSL_ATTRIBUTE_NOINLINE float PoolColumn(const PlannedFeature& feature, const Request& request,
                                         int64_t begin, int64_t end, int column) {
  const float sum = SumColumn(feature.layout, request, begin, end, column);
  if (feature.pooling == Pooling::kSum || begin == end) return sum;
  return sum * (1.0F / static_cast<float>(end - begin));
}

// This is a lookup whose offsets have been checked too.
struct Bags : CheckedLookup {
  // Returns the position of the feature's first id.
  int64_t Start(int feature) const { return offsets[shape.map.FirstBag(feature)]; }

  std::vector<int64_t> offsets;
};

absl::StatusOr<Bags> ReadBags(const Plan& plan, Operation operation, const Request& request,
                              const Output& out) {
  TBE_ASSIGN_OR_RETURN(const CheckedLookup lookup,
                       CheckLookup(plan, kLargestContext, operation, request, out));
  for (const PlannedFeature& feature : plan.features()) {
    const Table& table = plan.model().tables()[feature.table];
    if (table.gpu || !table.in_memory()) {
      return InvalidArgument("table ", Quoted(table.name), " is not in host memory");
    }
  }
  if (absl::Status fault = CheckOffsets(plan, lookup.shape, request); !fault.ok()) {
    lookup.region.FillWithNan();
    return fault;
  }
  Bags bags = {lookup, {0}};
  for (int64_t i = 0; i < bags.shape.bags; ++i) {
    bags.offsets.push_back(request.offsets.size != 0 ? request.offsets[i + 1]
                                                     : bags.offsets[i] + request.lengths[i]);
  }
  return bags;
}

absl::Status CheckIds(const Plan& plan, const Request& request, const Bags& bags, BadIds bad_ids) {
  if (bad_ids == BadIds::kSkip) return absl::OkStatus();
  for (int f = 0; f < plan.feature_count(); ++f) {
    for (int64_t i = bags.Start(f); i < bags.Start(f + 1); ++i) {
      if (IsBadId(plan.features()[f].layout, request.indices[i])) {
        return FaultStatus(plan, bags.shape,
                           Fault::OfId(f, plan.features()[f].layout, i, request.indices[i]));
      }
    }
  }
  return absl::OkStatus();
}

// Calls `write` for each id with its table, its row or null, and its place in an output that has
// room for `room` units and takes `row_size(table)` of them for a row.
absl::Status ForEachRow(
    const Plan& plan, const Request& request, const Bags& bags, int64_t room,
    absl::FunctionRef<int(const TableLayout&)> row_size,
    absl::FunctionRef<void(const TableLayout&, const uint8_t*, int64_t)> write) {
  int64_t needed = 0;
  for (int f = 0; f < plan.feature_count(); ++f) {
    needed += (bags.Start(f + 1) - bags.Start(f)) * row_size(plan.features()[f].layout);
  }
  if (needed > room) {
    bags.region.FillWithNan();
    return FaultStatus(plan, bags.shape, {FaultKind::kShortOutput, 0, 0, needed});
  }
  int64_t place = 0;
  for (int f = 0; f < plan.feature_count(); ++f) {
    const TableLayout& table = plan.features()[f].layout;
    for (int64_t i = bags.Start(f); i < bags.Start(f + 1); ++i, place += row_size(table)) {
      const uint32_t number = FindRow(table, request.indices[i]);
      write(table, number == kNoRow ? nullptr : table.row(number), place);
    }
  }
  return absl::OkStatus();
}

void ExpandRow(RowFormat format, int dim, const uint8_t* row, const Output& out, int64_t place) {
  for (int column = 0; column < dim; ++column) {
    const float value = row == nullptr ? 0.0F : DecodeElement(format, row, column);
    StoreFloat(out.type, value, out.data, place + column);
  }
}

}  // namespace

float SumColumn(const TableLayout& table, const Request& request, int64_t begin, int64_t end,
                int column) {
  if (end - begin <= kRunLength) return SumRun(table, request, begin, end, column);
  int64_t child = kRunLength;
  while (child * kTreeFanOut < end - begin) child *= kTreeFanOut;
  float sum = SumColumn(table, request, begin, begin + child, column);
  for (int64_t at = begin + child; at < end; at += child) {
    sum += SumColumn(table, request, at, std::min(at + child, end), column);
  }
  return sum;
}

absl::Status Pooled(const Plan& plan, const Request& request, const Output& out, BadIds bad_ids) {
  TBE_ASSIGN_OR_RETURN(const Bags bags, ReadBags(plan, Operation::kPooled, request, out));
  const ScopedIeeeFloats ieee;
  for (int32_t bag = 0; bag < bags.shape.bags; ++bag) {
    const int32_t number = bags.shape.map.FeatureOf(bag);
    const PlannedFeature& feature = plan.features()[number];
    const int64_t place =
        bags.shape.map.OutputRow(bag, number) * bags.out.row_stride + feature.column;
    for (int column = 0; column < feature.layout.dim; ++column) {
      const float value =
          PoolColumn(feature, request, bags.offsets[bag], bags.offsets[bag + 1], column);
      StoreFloat(out.type, value, out.data, place + column);
    }
  }
  return CheckIds(plan, request, bags, bad_ids);
}

absl::Status Sequence(const Plan& plan, const Request& request, const Output& out, BadIds bad_ids) {
  TBE_ASSIGN_OR_RETURN(const Bags bags, ReadBags(plan, Operation::kSequence, request, out));
  const ScopedIeeeFloats ieee;
  TBE_RETURN_IF_ERROR(ForEachRow(
      plan, request, bags, out.size, [](const TableLayout& table) { return table.dim; },
      [&](const TableLayout& table, const uint8_t* row, int64_t place) {
        ExpandRow(table.format, table.dim, row, out, place);
      }));
  return CheckIds(plan, request, bags, bad_ids);
}

absl::Status GatherPacked(const Plan& plan, const Request& request, const PackedOutput& out,
                          BadIds bad_ids) {
  TBE_ASSIGN_OR_RETURN(const Bags bags,
                       ReadBags(plan, Operation::kGatherPacked, request, AsOutput(out)));
  TBE_RETURN_IF_ERROR(ForEachRow(
      plan, request, bags, out.bytes, [](const TableLayout& table) { return table.row_bytes(); },
      [&](const TableLayout& table, const uint8_t* row, int64_t place) {
        uint8_t* to = static_cast<uint8_t*>(out.data) + place;
        if (row == nullptr) {
          std::memset(to, 0, table.row_bytes());
        } else {
          std::memcpy(to, row, table.row_bytes());
        }
      }));
  return CheckIds(plan, request, bags, bad_ids);
}

absl::Status Dequantize(const PackedRows& rows, const Output& out) {
  TBE_RETURN_IF_ERROR(CheckDequantize(rows, out));
  const ScopedIeeeFloats ieee;
  for (int64_t i = 0; i < rows.rows; ++i) {
    const uint8_t* row =
        static_cast<const uint8_t*>(rows.data) + i * RowBytes(rows.format, rows.dim);
    ExpandRow(rows.format, rows.dim, row, out, i * rows.dim);
  }
  return absl::OkStatus();
}

}  // namespace tbe::reference
