// Shorthands for making an absl::Status and for passing one on. The library and its examples use
// them. No other public header includes this one, so its macros reach only those who ask for them.
#pragma once

#include <string>
#include <utility>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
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

// Returns `status` with the place where it happened before its message. An OK status stays OK.
template <typename... Pieces>
absl::Status Within(const absl::Status& status, const Pieces&... where) {
  if (status.ok()) return status;
  return {status.code(), absl::StrCat(where..., ": ", status.message())};
}

template <typename T, typename... Pieces>
absl::StatusOr<T> Within(absl::StatusOr<T>&& result, const Pieces&... where) {
  return result.ok() ? std::move(result) : absl::StatusOr<T>(Within(result.status(), where...));
}

// Returns `name` in double quotes, for use in a message. Control characters and bytes that are not
// UTF-8 are escaped. If the name looks like an address, its credentials are masked.
std::string Quoted(absl::string_view name);

}  // namespace tbe
