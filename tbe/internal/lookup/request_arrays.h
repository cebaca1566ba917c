// ForEachArray lets the code that copies a request treat all its arrays alike.
#pragma once

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "tbe/request.h"
#include "tbe/status_macros.h"

namespace tbe {

// Visits the arrays that a lookup reads on its device, which are all but the batch sizes, until a
// visit fails. The weights pass for 32-bit integers. A visit may point its array to a copy.
inline absl::Status ForEachArray(
    Request& request, absl::FunctionRef<absl::Status(const char* name, IndexSpan& array)> visit) {
  IndexSpan weights(reinterpret_cast<const int32_t*>(request.weights),
                    request.weights != nullptr ? request.indices.size : 0);
  TBE_RETURN_IF_ERROR(visit("indices", request.indices));
  TBE_RETURN_IF_ERROR(visit("offsets", request.offsets));
  TBE_RETURN_IF_ERROR(visit("lengths", request.lengths));
  TBE_RETURN_IF_ERROR(visit("inverse_indices", request.inverse_indices));
  TBE_RETURN_IF_ERROR(visit("weights", weights));
  request.weights = static_cast<const float*>(weights.data);
  return absl::OkStatus();
}

}  // namespace tbe
