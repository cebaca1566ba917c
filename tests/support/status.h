// Assertions on absl::Status.
#pragma once

#include <utility>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/match.h"
#include "gtest/gtest.h"

#define EXPECT_OK(status) EXPECT_TRUE(::tbe::test::IsOk(status))
#define ASSERT_OK(status) ASSERT_TRUE(::tbe::test::IsOk(status))

namespace tbe::test {

// The prebuilt Abseil fills its table of messages at first use, behind a guard that ThreadSanitizer
// cannot see. So that use comes before any thread.
inline const absl::Status kFirstErrno = absl::ErrnoToStatus(1, "");

inline testing::AssertionResult IsOk(const absl::Status& status) {
  if (status.ok()) return testing::AssertionSuccess();
  return testing::AssertionFailure() << status.ToString();
}

inline testing::AssertionResult IsError(const absl::Status& status, absl::StatusCode code,
                                        absl::string_view words) {
  if (status.code() == code && absl::StrContains(status.message(), words)) {
    return testing::AssertionSuccess();
  }
  return testing::AssertionFailure() << "got " << status.ToString() << ", not "
                                     << absl::StatusCodeToString(code) << " with: " << words;
}

inline testing::AssertionResult IsInvalid(const absl::Status& status, absl::string_view words) {
  return IsError(status, absl::StatusCode::kInvalidArgument, words);
}

inline testing::AssertionResult IsOutOfRange(const absl::Status& status, absl::string_view words) {
  return IsError(status, absl::StatusCode::kOutOfRange, words);
}

// For set-up that a test cannot go on without. On an error GoogleTest catches the exception, fails
// the test with the status, and runs the next.
template <typename T>
T Must(absl::StatusOr<T> result) {
  return std::move(result).value();
}

inline void Must(const absl::Status& status) {
  if (!status.ok()) throw absl::BadStatusOrAccess(status);
}

}  // namespace tbe::test
