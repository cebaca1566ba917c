// The checks that both engines make, and the words for what they find.
#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "tbe/engine.h"
#include "tbe/internal/lookup/fault.h"

namespace tbe {

inline constexpr ContextOptions kLargestContext = {kMaxIds, kMaxBags};

// Checks all of a table's layout but its pointers. The message does not name the table.
absl::Status CheckShape(const TableLayout& layout);

absl::Status CheckContextOptions(const ContextOptions& options);

// These read no buffer, so they serve for GPU memory too, and allocate nothing unless they fail.
// Where the ids are a capacity, or the features' rows differ in size, only the offsets tell how
// large a sequence's output is: the engine then checks it, as FaultKind::kShortOutput.
absl::StatusOr<RequestShape> CheckPooled(const Plan& plan, const ContextOptions& options,
                                         const Request& request, const Output& out);
absl::StatusOr<RequestShape> CheckSequence(const Plan& plan, const ContextOptions& options,
                                           const Request& request, const Output& out);
absl::StatusOr<RequestShape> CheckGatherPacked(const Plan& plan, const ContextOptions& options,
                                               const Request& request, const PackedOutput& out);
absl::Status CheckDequantize(const PackedRows& rows, const Output& out);

// These take a request that has passed the checks above.
OutputRegion PooledRegion(const Plan& plan, const RequestShape& shape, const Output& out);
OutputRegion SequenceRegion(const Plan& plan, const RequestShape& shape, const Output& out);
OutputRegion PackedRegion(const Plan& plan, const RequestShape& shape, const PackedOutput& out);

// The first fault in the offsets or lengths of a request in host memory.
std::optional<Fault> FindOffsetFault(const RequestShape& shape, const Request& request);

// Why an id is bad: "is outside the table's 3 rows".
std::string ExplainId(Remap::Kind remap, uint64_t id_limit);

// An InvalidArgument status, or OutOfRange for a bad id.
absl::Status FaultStatus(const Plan& plan, const RequestShape& shape, const Fault& fault);

}  // namespace tbe
