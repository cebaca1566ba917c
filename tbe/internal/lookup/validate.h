// These are the checks of a request that both engines and the reference share, and the messages for
// what they find. So bad input gets the same error everywhere.
#pragma once

#include <cstdint>
#include <string>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "tbe/context.h"
#include "tbe/internal/lookup/fault.h"
#include "tbe/plan.h"

namespace tbe {

inline constexpr ContextOptions kLargestContext = {kMaxIds, kMaxBags};

// A CheckedLookup is a call whose sizes and pointers are in order. Its contents may still be bad.
// Call `shape.map.Number` before using the map.
struct CheckedLookup {
  Operation operation;
  Request request;
  RequestShape shape;
  Output out;  // An expanded output has its row stride filled in. A packed one counts in bytes.
  OutputRegion region;
};

inline Output AsOutput(const PackedOutput& out) { return {out.data, out.bytes, FloatType::kF32}; }

// Checks all of a table's layout but its pointers. The message does not name the table.
absl::Status CheckShape(const TableLayout& layout);

absl::Status CheckDefaultRow(const TableLayout& layout, int64_t row);

absl::Status CheckContextOptions(const ContextOptions& options);

// These three read no buffer but the batch sizes, so they serve for GPU memory too. They allocate
// only if they fail.
//
// If the ids are a capacity, or the features' rows differ in size, only the offsets tell how large
// a sequence's output must be. The same holds for features with Pooling::kNone. The engine then
// checks that, and reports FaultKind::kShortOutput.
absl::StatusOr<RequestShape> CheckSizes(const Plan& plan, const ContextOptions& options,
                                        Operation operation, const Request& request);
absl::StatusOr<CheckedLookup> CheckLookup(const Plan& plan, const ContextOptions& options,
                                          Operation operation, const Request& request,
                                          const Output& out);
absl::Status CheckDequantize(const PackedRows& rows, const Output& out);

// Returns a feature's count of bags. Unlike `shape.map`, it needs no numbering first.
inline int64_t BatchSizeOf(const RequestShape& shape, const Request& request, int feature) {
  return request.batch_sizes.size != 0 ? request.batch_sizes[feature] : shape.map.BagsOf(feature);
}

// This is the size in elements of a pooled output that is not expanded.
struct CompactSize {
  int64_t pooled;  // The features with Pooling::kNone begin here.
  int64_t most;    // They end no later than this.
};
CompactSize CompactSizeOf(const Plan& plan, const RequestShape& shape, const Request& request);

// Reads the offsets or lengths of a request in host memory, and returns the first fault in them.
absl::Status CheckOffsets(const Plan& plan, const RequestShape& shape, const Request& request);

// Returns why an id is bad, as the end of a sentence: "is outside the table's 3 rows".
std::string ExplainId(Remap::Kind remap, uint64_t id_limit);

// Returns a fault as an error, which is OutOfRange for a bad id and InvalidArgument for the rest.
absl::Status FaultStatus(const Plan& plan, const RequestShape& shape, const Fault& fault);

}  // namespace tbe
