#include "tbe/internal/lookup/validate.h"

#include <algorithm>
#include <string>

#include "tbe/status_macros.h"

namespace tbe {
namespace {

absl::Status CheckRemapShape(const Remap& remap) {
  constexpr int64_t kMaxRemapSize = int64_t{1} << 40;
  if (remap.kind == Remap::Kind::kNone) return absl::OkStatus();
  if (remap.kind != Remap::Kind::kArray && remap.kind != Remap::Kind::kHash) {
    return InvalidArgument("unknown kind of remap");
  }
  if (remap.size < 0 || remap.size > kMaxRemapSize) {
    return InvalidArgument("a remap of ", remap.size, " entries is outside 0 to ", kMaxRemapSize);
  }
  if (remap.kind == Remap::Kind::kHash &&
      (remap.size == 0 || (remap.size & (remap.size - 1)) != 0)) {
    return InvalidArgument("a hash remap has ", remap.size, " slots, which is no power of two");
  }
  return absl::OkStatus();
}

struct Region {
  const char* name;
  const void* data;
  int64_t size;
  int element_bytes;

  uintptr_t begin() const { return reinterpret_cast<uintptr_t>(data); }
  uintptr_t end() const { return begin() + size * element_bytes; }
};

Region RegionOf(const char* name, const IndexSpan& span) {
  return {name, span.data, span.size, span.element_bytes()};
}

absl::Status CheckRegion(const Region& region) {
  constexpr int64_t kMaxElements = int64_t{1} << 58;
  if (region.size < 0 || region.size > kMaxElements) {
    return InvalidArgument(region.name, " has an impossible size, ", region.size);
  }
  if (region.size == 0) return absl::OkStatus();
  if (region.data == nullptr) {
    return InvalidArgument(region.name, " is null, but has a size of ", region.size);
  }
  if ((region.begin() & (region.element_bytes - 1)) != 0) {
    return InvalidArgument(region.name, " is not aligned to its ", region.element_bytes,
                           "-byte elements");
  }
  return absl::OkStatus();
}

// An input under the output would change after it has been checked.
absl::Status CheckInput(const Region& input, const Region& out) {
  TBE_RETURN_IF_ERROR(CheckRegion(input));
  if (std::max(input.begin(), out.begin()) < std::min(input.end(), out.end())) {
    return InvalidArgument("the output overlaps ", input.name);
  }
  return absl::OkStatus();
}

absl::StatusOr<Region> CheckOutput(const Output& out) {
  if (out.type != FloatType::kF32 && out.type != FloatType::kF16 && out.type != FloatType::kBf16) {
    return InvalidArgument("unknown output type ", static_cast<int>(out.type));
  }
  const Region region = {"the output", out.data, out.size, SizeOf(out.type)};
  TBE_RETURN_IF_ERROR(CheckRegion(region));
  return region;
}

absl::StatusOr<Region> CheckDenseOutput(const Output& out) {
  if (out.row_stride != 0) return InvalidArgument("only a pooled output may have a row stride");
  return CheckOutput(out);
}

absl::Status CheckRoom(const Region& out, int64_t needed) {
  if (out.size >= needed) return absl::OkStatus();
  return InvalidArgument("the output holds ", out.size,
                         out.element_bytes == 1 ? " bytes" : " elements", ", but the lookup needs ",
                         needed);
}

absl::StatusOr<RequestShape> CheckRequest(const Plan& plan, const ContextOptions& options,
                                          const Request& request, const Region& out) {
  if (!plan.order_status().ok()) return plan.order_status();
  const int64_t ids = request.indices.size;
  TBE_RETURN_IF_ERROR(CheckInput(RegionOf("indices", request.indices), out));
  TBE_RETURN_IF_ERROR(CheckInput(RegionOf("offsets", request.offsets), out));
  TBE_RETURN_IF_ERROR(CheckInput(RegionOf("lengths", request.lengths), out));
  if (request.weights != nullptr) {
    TBE_RETURN_IF_ERROR(CheckInput({"weights", request.weights, ids, sizeof(float)}, out));
  }
  const bool has_offsets = request.offsets.size != 0;
  if (has_offsets && request.lengths.size != 0) {
    return InvalidArgument("a request has offsets or lengths, not both");
  }
  const int64_t bags = has_offsets ? request.offsets.size - 1 : request.lengths.size;
  const int features = plan.feature_count();
  if (bags % features != 0) {
    return InvalidArgument(
        has_offsets ? "offsets" : "lengths", " has ", bags + (has_offsets ? 1 : 0), " values, but ",
        features, " features need a multiple of ", features, has_offsets ? ", plus one" : "");
  }
  if (bags == 0 && ids != 0 && !request.indices_are_capacity) {
    return InvalidArgument("the request has ", ids, " ids, but no offsets or lengths of bags");
  }
  if (ids > options.max_ids) {
    return InvalidArgument("the request has ", ids, " ids, but the context's max_ids is ",
                           options.max_ids);
  }
  if (bags > options.max_bags) {
    return InvalidArgument("the request has ", bags, " bags, but the context's max_bags is ",
                           options.max_bags);
  }
  return RequestShape{BagMap(static_cast<int32_t>(bags / features)), static_cast<int32_t>(bags),
                      static_cast<int32_t>(ids), request.indices_are_capacity};
}

// A request that writes between `min_row` and `max_row` elements for each id.
absl::StatusOr<RequestShape> CheckRowPerId(const Plan& plan, const ContextOptions& options,
                                           const Request& request, const Region& out, int min_row,
                                           int max_row) {
  if (request.weights != nullptr) return InvalidArgument("a sequence lookup takes no weights");
  TBE_ASSIGN_OR_RETURN(const RequestShape shape, CheckRequest(plan, options, request, out));
  if (min_row == max_row && !shape.ids_are_capacity) {
    TBE_RETURN_IF_ERROR(CheckRoom(out, int64_t{shape.ids} * min_row));
  }
  return shape;
}

template <typename Int>
std::optional<Fault> FindInOffsets(const RequestShape& shape, const Int* offsets) {
  for (int64_t i = 0; i <= shape.bags; ++i) {
    if (IsBadOffset(shape, i, i == 0 ? 0 : offsets[i - 1], offsets[i])) {
      return Fault{FaultKind::kOffset, 0, i, offsets[i]};
    }
  }
  return std::nullopt;
}

template <typename Int>
std::optional<Fault> FindInLengths(const RequestShape& shape, const Int* lengths) {
  int64_t sum = 0;
  for (int64_t i = 0; i < shape.bags; ++i) {
    if (IsBadLength(shape, lengths[i])) return Fault{FaultKind::kLength, 0, i, lengths[i]};
    sum += lengths[i];
  }
  if (IsIdCount(shape, sum)) return std::nullopt;
  return Fault{FaultKind::kLengthSum, 0, 0, std::min(sum, kLengthSumCap)};
}

std::string NameFeature(const Plan& plan, int64_t feature) {
  const Table& table = plan.model().tables()[plan.features()[feature].table];
  return absl::StrCat("feature ", feature, " (table ", Quoted(table.name), ")");
}

// "feature 1 (table "a"): offsets[7] is 3"
std::string NameBagValue(const Plan& plan, const RequestShape& shape, const char* array,
                         const Fault& fault) {
  const int64_t feature = std::min(shape.map.FeatureOf(fault.position), plan.feature_count() - 1);
  return absl::StrCat(NameFeature(plan, feature), ": ", array, "[", fault.position, "] is ",
                      fault.value);
}

std::string ExplainOffset(const RequestShape& shape, const Fault& fault) {
  if (fault.position == 0) return "but offsets must start at 0";
  if (fault.value > shape.ids) return absl::StrCat("but there are only ", shape.ids, " ids");
  if (fault.position == shape.bags && !shape.ids_are_capacity) {
    return absl::StrCat("but the last offset must be the count of ids, ", shape.ids);
  }
  return "which is less than the offset before it";
}

}  // namespace

absl::Status CheckShape(const TableLayout& layout) {
  constexpr int kMaxStride = 1 << 24;
  if (TraitsOf(layout.format).bits == 0) {
    return InvalidArgument("unknown row format ", static_cast<int>(layout.format));
  }
  if (layout.dim < 1 || layout.dim > kMaxDim) {
    return InvalidArgument("dim ", layout.dim, " is outside 1 to ", kMaxDim);
  }
  if (layout.rows < 0 || layout.rows > kMaxRows) {
    return InvalidArgument("a row count of ", layout.rows, " is outside 0 to ", kMaxRows);
  }
  if (layout.stride < layout.row_bytes() || layout.stride > kMaxStride) {
    return InvalidArgument("a stride of ", layout.stride, " bytes is outside ", layout.row_bytes(),
                           " (one ", TraitsOf(layout.format).name, " row of dim ", layout.dim,
                           ") to ", kMaxStride);
  }
  return CheckRemapShape(layout.remap);
}

std::string ExplainId(Remap::Kind remap, uint64_t id_limit) {
  if (remap == Remap::Kind::kHash) return "is negative";
  return absl::StrCat("is outside the table's ", id_limit,
                      remap == Remap::Kind::kNone ? " rows" : " ids");
}

absl::Status CheckContextOptions(const ContextOptions& options) {
  if (options.max_ids < 0 || options.max_ids > kMaxIds) {
    return InvalidArgument("max_ids ", options.max_ids, " is outside 0 to ", kMaxIds);
  }
  if (options.max_bags < 0 || options.max_bags > kMaxBags) {
    return InvalidArgument("max_bags ", options.max_bags, " is outside 0 to ", kMaxBags);
  }
  if (options.bad_ids != BadIds::kError && options.bad_ids != BadIds::kSkip) {
    return InvalidArgument("unknown bad_ids ", static_cast<int>(options.bad_ids));
  }
  return absl::OkStatus();
}

absl::StatusOr<RequestShape> CheckPooled(const Plan& plan, const ContextOptions& options,
                                         const Request& request, const Output& out) {
  TBE_ASSIGN_OR_RETURN(const Region region, CheckOutput(out));
  TBE_ASSIGN_OR_RETURN(const RequestShape shape, CheckRequest(plan, options, request, region));
  const int64_t stride = out.row_stride == 0 ? plan.width() : out.row_stride;
  if (stride < plan.width() || stride > INT32_MAX) {
    return InvalidArgument("the output's row stride, ", stride, ", is outside ", plan.width(),
                           " (the sum of the dims) to ", INT32_MAX);
  }
  if (shape.map.samples() != 0) {
    TBE_RETURN_IF_ERROR(CheckRoom(region, (shape.map.samples() - 1) * stride + plan.width()));
  }
  return shape;
}

absl::StatusOr<RequestShape> CheckSequence(const Plan& plan, const ContextOptions& options,
                                           const Request& request, const Output& out) {
  TBE_ASSIGN_OR_RETURN(const Region region, CheckDenseOutput(out));
  return CheckRowPerId(plan, options, request, region, plan.min_dim(), plan.max_dim());
}

absl::StatusOr<RequestShape> CheckGatherPacked(const Plan& plan, const ContextOptions& options,
                                               const Request& request, const PackedOutput& out) {
  const Region region = {"the output", out.data, out.bytes, 1};
  TBE_RETURN_IF_ERROR(CheckRegion(region));
  return CheckRowPerId(plan, options, request, region, plan.min_row_bytes(), plan.max_row_bytes());
}

absl::Status CheckDequantize(const PackedRows& rows, const Output& out) {
  TBE_ASSIGN_OR_RETURN(const Region region, CheckDenseOutput(out));
  if (rows.rows > kMaxIds) {
    return InvalidArgument(rows.rows, " packed rows are more than the limit of ", kMaxIds);
  }
  TableLayout layout = {nullptr, rows.rows, rows.dim, 0, rows.format};
  layout.stride = RowBytes(rows.format, std::clamp(rows.dim, 1, kMaxDim));
  TBE_RETURN_IF_ERROR(Within(CheckShape(layout), "the packed rows"));
  TBE_RETURN_IF_ERROR(CheckInput({"the packed rows", rows.data, layout.bytes(), 1}, region));
  return CheckRoom(region, rows.rows * rows.dim);
}

OutputRegion PooledRegion(const Plan& plan, const RequestShape& shape, const Output& out) {
  if (out.row_stride == 0)
    return {out.data, shape.map.samples() * plan.width(), 1, 0, SizeOf(out.type)};
  return {out.data, plan.width(), shape.map.samples(), static_cast<int32_t>(out.row_stride),
          SizeOf(out.type)};
}

OutputRegion SequenceRegion(const Plan& plan, const RequestShape& shape, const Output& out) {
  return {out.data, std::min(out.size, int64_t{shape.ids} * plan.max_dim()), 1, 0,
          SizeOf(out.type)};
}

OutputRegion PackedRegion(const Plan& plan, const RequestShape& shape, const PackedOutput& out) {
  return {out.data, std::min(out.bytes, int64_t{shape.ids} * plan.max_row_bytes()), 1, 0, 1};
}

std::optional<Fault> FindOffsetFault(const RequestShape& shape, const Request& request) {
  const IndexSpan& offsets = request.offsets;
  const IndexSpan& lengths = request.lengths;
  if (offsets.size != 0) {
    return offsets.is_int64 ? FindInOffsets(shape, static_cast<const int64_t*>(offsets.data))
                            : FindInOffsets(shape, static_cast<const int32_t*>(offsets.data));
  }
  return lengths.is_int64 ? FindInLengths(shape, static_cast<const int64_t*>(lengths.data))
                          : FindInLengths(shape, static_cast<const int32_t*>(lengths.data));
}

absl::Status FaultStatus(const Plan& plan, const RequestShape& shape, const Fault& fault) {
  switch (fault.kind) {
    case FaultKind::kOffset:
      return InvalidArgument(NameBagValue(plan, shape, "offsets", fault), ", ",
                             ExplainOffset(shape, fault));
    case FaultKind::kLength:
      return InvalidArgument(NameBagValue(plan, shape, "lengths", fault),
                             ", which is outside 0 to the count of ids, ", shape.ids);
    case FaultKind::kLengthSum:
      return InvalidArgument("the lengths add up to ", fault.value,
                             fault.value == kLengthSumCap ? " or more" : "", ", but there are ",
                             shape.ids, " ids");
    case FaultKind::kShortOutput:
      return InvalidArgument("the output is too short: the lookup needs a size of ", fault.value);
    case FaultKind::kId:
      break;
  }
  return absl::OutOfRangeError(absl::StrCat(NameFeature(plan, fault.feature), ": id ", fault.value,
                                            " at position ", fault.position, " ",
                                            ExplainId(fault.remap, fault.id_limit)));
}

}  // namespace tbe
