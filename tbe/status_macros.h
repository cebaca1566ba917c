// Shorthands for absl::Status. Not for public headers.
#pragma once

#include <utility>

#include "absl/status/status.h"
#include "absl/strings/str_cat.h"

#define TBE_RETURN_IF_ERROR(expression)                                              \
  do {                                                                               \
    if (absl::Status tbe_status = (expression); !tbe_status.ok()) return tbe_status; \
  } while (false)

#define TBE_CONCAT_INNER(a, b) a##b
#define TBE_CONCAT(a, b) TBE_CONCAT_INNER(a, b)

// NOLINTBEGIN(bugprone-macro-parentheses): `target` may be a declaration.
#define TBE_ASSIGN_OR_RETURN_INNER(result, target, expression) \
  auto result = (expression);                                  \
  if (!result.ok()) return std::move(result).status();         \
  target = *std::move(result)
// NOLINTEND(bugprone-macro-parentheses)

#define TBE_ASSIGN_OR_RETURN(target, expression) \
  TBE_ASSIGN_OR_RETURN_INNER(TBE_CONCAT(tbe_result_, __LINE__), target, expression)

namespace tbe {

template <typename... Pieces>
absl::Status InvalidArgument(const Pieces&... pieces) {
  return absl::InvalidArgumentError(absl::StrCat(pieces...));
}

// Puts where it happened before the message of an error.
template <typename... Pieces>
absl::Status Within(const absl::Status& status, const Pieces&... where) {
  if (status.ok()) return status;
  return {status.code(), absl::StrCat(where..., ": ", status.message())};
}

}  // namespace tbe
