#include "tbe/internal/lookup/validate.h"

#include <algorithm>
#include <optional>
#include <string>
#include <tuple>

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

// An input that overlapped the output would change after it had been checked.
absl::Status CheckInput(const Region& input, const Region& out) {
  TBE_RETURN_IF_ERROR(CheckRegion(input));
  if (std::max(input.begin(), out.begin()) < std::min(input.end(), out.end())) {
    return InvalidArgument("the output overlaps ", input.name);
  }
  return absl::OkStatus();
}

absl::StatusOr<Region> CheckOutput(Operation operation, bool expands, const Output& out) {
  if ((operation != Operation::kPooled || !expands) && out.row_stride != 0) {
    return InvalidArgument("only a pooled output that is expanded may have a row stride");
  }
  if (TraitsOf(out.type).bytes == 0) {
    return InvalidArgument("unknown output type ", static_cast<int>(out.type));
  }
  const int unit = operation == Operation::kGatherPacked ? 1 : SizeOf(out.type);
  const Region region = {"the output", out.data, out.size, unit};
  TBE_RETURN_IF_ERROR(CheckRegion(region));
  return region;
}

absl::Status CheckRoom(const Region& out, int64_t needed) {
  if (out.size >= needed) return absl::OkStatus();
  return InvalidArgument("the output holds ", out.size,
                         out.element_bytes == 1 ? " bytes" : " elements", ", but the lookup needs ",
                         needed);
}

std::optional<Fault> FindInOffsets(const RequestShape& shape, const IndexSpan& offsets) {
  for (int64_t i = 0; i <= shape.bags; ++i) {
    if (IsBadOffset(shape, i, i == 0 ? 0 : offsets[i - 1], offsets[i])) {
      return Fault{FaultKind::kOffset, shape.map.FeatureOf(i), i, offsets[i]};
    }
  }
  return std::nullopt;
}

std::optional<Fault> FindInLengths(const RequestShape& shape, const IndexSpan& lengths) {
  int64_t sum = 0;
  for (int64_t i = 0; i < shape.bags; ++i) {
    if (IsBadLength(shape, lengths[i])) {
      return Fault{FaultKind::kLength, shape.map.FeatureOf(i), i, lengths[i]};
    }
    sum += lengths[i];
  }
  if (IsIdCount(shape, sum)) return std::nullopt;
  return Fault{FaultKind::kLengthSum, 0, 0, std::min(sum, kLengthSumCap)};
}

std::string NameFeature(const Plan& plan, int64_t feature) {
  const Table& table = plan.model().tables()[plan.features()[feature].table];
  return absl::StrCat("feature ", feature, " (table ", Quoted(table.name), ")");
}

// Returns the start of a message, such as "feature 1 (table "a"): offsets[7] is 3"
std::string NameValue(const Plan& plan, const char* array, const Fault& fault) {
  return absl::StrCat(NameFeature(plan, fault.feature), ": ", array, "[", fault.position, "] is ",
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

absl::Status CheckBatchSizes(const IndexSpan& sizes, int features, int64_t bags) {
  TBE_RETURN_IF_ERROR(CheckRegion(RegionOf("batch_sizes", sizes)));
  if (sizes.size != features) {
    return InvalidArgument("batch_sizes has ", sizes.size, " values, but there are ", features,
                           " features");
  }
  int64_t sum = 0;
  for (int f = 0; f < features; ++f) {
    if (sizes[f] < 0 || sizes[f] > kMaxBags) {
      return InvalidArgument("batch_sizes[", f, "] is ", sizes[f], ", which is outside 0 to ",
                             kMaxBags);
    }
    sum += sizes[f];
  }
  if (sum == bags) return absl::OkStatus();
  return InvalidArgument("the batch sizes add up to ", sum, ", but the offsets or lengths have ",
                         bags, " bags");
}

// Checks what the features' poolings require of a pooled lookup.
absl::Status CheckPoolings(const Plan& plan, const RequestShape& shape, const Request& request) {
  if (!plan.has(Pooling::kPadded) && !plan.has(Pooling::kNone)) return absl::OkStatus();
  int64_t padded_rows = 0;
  for (int f = 0; f < plan.feature_count(); ++f) {
    const PlannedFeature& feature = plan.features()[f];
    if (feature.pooling == Pooling::kNone && shape.expands) {
      return InvalidArgument(NameFeature(plan, f),
                             " has the pooling none, so the lookup needs `expand` to be false");
    }
    if (feature.pooling == Pooling::kPadded) {
      padded_rows += BatchSizeOf(shape, request, f) * feature.max_length;
    }
  }
  if (padded_rows <= kMaxIds) return absl::OkStatus();
  return InvalidArgument("the padded bags have ", padded_rows,
                         " rows, which is more than the limit of ", kMaxIds);
}

absl::StatusOr<int32_t> CountIndexedSamples(int64_t values, int features) {
  if (values < 0 || values % features != 0) {
    return InvalidArgument("inverse_indices has ", values, " values, but ", features,
                           " features need a multiple of ", features);
  }
  if (values / features > kMaxIndexedSamples || values > kMaxBags) {
    return InvalidArgument("inverse_indices has ", values, " values for ", values / features,
                           " samples, but the limits are ", kMaxBags, " and ", kMaxIndexedSamples);
  }
  return static_cast<int32_t>(values / features);
}

absl::StatusOr<int32_t> CountBroadcastSamples(const Plan& plan, const IndexSpan& sizes) {
  int64_t samples = 1;
  for (int f = 0; f < plan.feature_count(); ++f) {
    if (sizes[f] == 1 || sizes[f] == samples) continue;
    if (samples != 1) {
      return InvalidArgument(NameFeature(plan, f), " has ", sizes[f],
                             " bags, but an earlier one has ", samples,
                             ". Batch sizes other than 1 may differ only with inverse_indices, or "
                             "if `expand` is false");
    }
    samples = sizes[f];
  }
  return static_cast<int32_t>(samples);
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
  TBE_RETURN_IF_ERROR(CheckRemapShape(layout.remap));
  if (layout.remap.default_row == kNoRow) return absl::OkStatus();
  return CheckDefaultRow(layout, layout.remap.default_row);
}

absl::Status CheckDefaultRow(const TableLayout& layout, int64_t row) {
  if (layout.remap.kind != Remap::Kind::kHash) {
    return InvalidArgument("only a keyed table can have a default row");
  }
  if (row >= 0 && row < layout.rows) return absl::OkStatus();
  return InvalidArgument("its default row, ", row, ", is outside its ", layout.rows, " rows");
}

std::string ExplainId(Remap::Kind remap, uint64_t id_limit) {
  if (remap == Remap::Kind::kHash) return "stands for a pruned row, and cannot be a key";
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

absl::StatusOr<RequestShape> CheckSizes(const Plan& plan, const ContextOptions& options,
                                        Operation operation, const Request& request) {
  if (!plan.order_status().ok()) return plan.order_status();
  const int64_t ids = request.indices.size;
  if ((ids | request.offsets.size | request.lengths.size) < 0) {
    return InvalidArgument("indices, offsets or lengths has a negative size");
  }
  const bool has_offsets = request.offsets.size != 0;
  if (has_offsets && request.lengths.size != 0) {
    return InvalidArgument("a request has offsets or lengths, not both");
  }
  const int64_t bags = has_offsets ? request.offsets.size - 1 : request.lengths.size;
  const int features = plan.feature_count();
  if (request.batch_sizes.size != 0) {
    TBE_RETURN_IF_ERROR(CheckBatchSizes(request.batch_sizes, features, bags));
  } else if (bags % features != 0) {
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
  const auto bags_each = static_cast<int32_t>(bags / features);
  RequestShape shape = {
      BagMap(features, bags_each),
      static_cast<int32_t>(bags),
      static_cast<int32_t>(ids),
      request.indices_are_capacity,
      operation == Operation::kPooled && request.expand,
      request.inverse_indices.data != nullptr || request.inverse_indices.size != 0,
      bags_each};
  if (operation != Operation::kPooled) {
    if (shape.has_inverse) return InvalidArgument("a sequence lookup takes no inverse_indices");
    return shape;
  }
  TBE_RETURN_IF_ERROR(CheckPoolings(plan, shape, request));
  if (shape.has_inverse) {
    TBE_ASSIGN_OR_RETURN(shape.samples,
                         CountIndexedSamples(request.inverse_indices.size, features));
  } else if (shape.expands && request.batch_sizes.size != 0) {
    TBE_ASSIGN_OR_RETURN(shape.samples, CountBroadcastSamples(plan, request.batch_sizes));
  }
  return shape;
}

CompactSize CompactSizeOf(const Plan& plan, const RequestShape& shape, const Request& request) {
  int64_t pooled = 0;
  int64_t widest = 0;
  for (int f = 0; f < plan.feature_count(); ++f) {
    const PlannedFeature& feature = plan.features()[f];
    if (feature.pooling == Pooling::kNone) {
      widest = std::max<int64_t>(widest, feature.columns());
    } else {
      pooled += BatchSizeOf(shape, request, f) * feature.columns();
    }
  }
  return {pooled, pooled + widest * shape.ids};
}

absl::StatusOr<CheckedLookup> CheckLookup(const Plan& plan, const ContextOptions& options,
                                          Operation operation, const Request& request,
                                          const Output& out) {
  TBE_ASSIGN_OR_RETURN(const Region room, CheckOutput(operation, request.expand, out));
  TBE_RETURN_IF_ERROR(CheckInput(RegionOf("indices", request.indices), room));
  TBE_RETURN_IF_ERROR(CheckInput(RegionOf("offsets", request.offsets), room));
  TBE_RETURN_IF_ERROR(CheckInput(RegionOf("lengths", request.lengths), room));
  TBE_RETURN_IF_ERROR(CheckInput(RegionOf("inverse_indices", request.inverse_indices), room));
  if (request.weights != nullptr) {
    if (operation != Operation::kPooled)
      return InvalidArgument("a sequence lookup takes no weights");
    if (!plan.has(Pooling::kSum) && !plan.has(Pooling::kMean)) {
      return InvalidArgument("only a sum or a mean takes weights, and no feature has either");
    }
    TBE_RETURN_IF_ERROR(
        CheckInput({"weights", request.weights, request.indices.size, sizeof(float)}, room));
  }
  TBE_ASSIGN_OR_RETURN(const RequestShape shape, CheckSizes(plan, options, operation, request));

  CheckedLookup lookup = {operation,
                          request,
                          shape,
                          out,
                          {out.data, 0, 1, 0, room.element_bytes, TraitsOf(out.type).nan_bits}};
  OutputRegion& region = lookup.region;

  if (operation != Operation::kPooled) {
    const bool packed = operation == Operation::kGatherPacked;
    const int64_t least = packed ? plan.min_row_bytes() : plan.min_dim();
    const int64_t most = packed ? plan.max_row_bytes() : plan.max_dim();
    if (least == most && !shape.ids_are_capacity) {
      TBE_RETURN_IF_ERROR(CheckRoom(room, shape.ids * most));
    }
    region.columns = std::min(out.size, shape.ids * most);
    if (packed) region.nan_bits = 0xFF;
    return lookup;
  }

  if (!shape.expands) {
    const CompactSize size = CompactSizeOf(plan, shape, request);
    TBE_RETURN_IF_ERROR(CheckRoom(room, size.pooled));
    region.columns = std::min(out.size, size.most);
    return lookup;
  }

  const int64_t stride = out.row_stride == 0 ? plan.width() : out.row_stride;
  if (stride < plan.width() || stride > INT32_MAX) {
    return InvalidArgument("the output's row stride, ", stride, ", is outside ", plan.width(),
                           " (the sum of the dims) to ", INT32_MAX);
  }
  const int32_t samples = shape.samples;
  if (samples != 0) TBE_RETURN_IF_ERROR(CheckRoom(room, (samples - 1) * stride + plan.width()));
  lookup.out.row_stride = stride;
  region.columns = stride == plan.width() ? samples * stride : plan.width();
  if (stride != plan.width()) std::tie(region.rows, region.stride) = std::pair(samples, stride);
  return lookup;
}

absl::Status CheckDequantize(const PackedRows& rows, const Output& out) {
  TBE_ASSIGN_OR_RETURN(const Region region, CheckOutput(Operation::kSequence, false, out));
  if (rows.rows > kMaxIds) {
    return InvalidArgument(rows.rows, " packed rows are more than the limit of ", kMaxIds);
  }
  TableLayout layout = {nullptr, rows.rows, rows.dim, 0, rows.format};
  layout.stride = RowBytes(rows.format, std::clamp(rows.dim, 1, kMaxDim));
  TBE_RETURN_IF_ERROR(Within(CheckShape(layout), "the packed rows"));
  TBE_RETURN_IF_ERROR(CheckInput({"the packed rows", rows.data, layout.bytes(), 1}, region));
  return CheckRoom(region, rows.rows * rows.dim);
}

absl::Status CheckOffsets(const Plan& plan, const RequestShape& shape, const Request& request) {
  TBE_RETURN_IF_ERROR(CheckRegion(RegionOf("offsets", request.offsets)));
  TBE_RETURN_IF_ERROR(CheckRegion(RegionOf("lengths", request.lengths)));
  const std::optional<Fault> fault = request.offsets.size != 0
                                         ? FindInOffsets(shape, request.offsets)
                                         : FindInLengths(shape, request.lengths);
  return fault ? FaultStatus(plan, shape, *fault) : absl::OkStatus();
}

absl::Status FaultStatus(const Plan& plan, const RequestShape& shape, const Fault& fault) {
  switch (fault.kind) {
    case FaultKind::kOffset:
      return InvalidArgument(NameValue(plan, "offsets", fault), ", ", ExplainOffset(shape, fault));
    case FaultKind::kLength:
      return InvalidArgument(NameValue(plan, "lengths", fault),
                             ", which is outside 0 to the count of ids, ", shape.ids);
    case FaultKind::kLengthSum:
      return InvalidArgument("the lengths add up to ", fault.value,
                             fault.value == kLengthSumCap ? " or more" : "", ", but there are ",
                             shape.ids, " ids");
    case FaultKind::kFormat:
      return absl::FailedPreconditionError(absl::StrCat(
          NameFeature(plan, fault.feature),
          ": a swap has given the table another format than the engine's plan has, so its packed "
          "rows would be misread. Gather them through a new engine from WithFeatures"));
    case FaultKind::kShortOutput:
      return InvalidArgument("the output is too short: the lookup needs a size of ", fault.value);
    case FaultKind::kPosition:
      return absl::OutOfRangeError(absl::StrCat(
          NameFeature(plan, fault.feature), ": the id at position ", fault.position, " is number ",
          fault.value, " of its bag, but there are only ", fault.id_limit,
          " position weights. Give the feature a max_length of at most that"));
    case FaultKind::kInverse:
      return absl::OutOfRangeError(absl::StrCat(NameValue(plan, "inverse_indices", fault),
                                                ", but the feature has ", fault.id_limit, " bags"));
    case FaultKind::kId:
      break;
  }
  return absl::OutOfRangeError(absl::StrCat(NameFeature(plan, fault.feature), ": id ", fault.value,
                                            " at position ", fault.position, " ",
                                            ExplainId(fault.remap, fault.id_limit)));
}

}  // namespace tbe
