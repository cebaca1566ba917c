// This file declares the small JSON reader and writer that file headers need. Only json.cc includes
// the JSON library, which is slow to compile.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"

namespace tbe {

// These limits bound what a hostile file can cost. The first is that of safetensors' own reader.
inline constexpr int64_t kMaxJsonBytes = 100'000'000;
inline constexpr int kMaxJsonNesting = 32;
inline constexpr int kMaxJsonValues = 3'000'000;

// A Json is one value of a parsed document, with all the values inside it.
struct Json {
  // A count is an integer from 0 to INT64_MAX. kInteger is any other integer that fits 64 bits,
  // with or without a sign. All other numbers are kOther.
  enum class Kind : uint8_t { kObject, kArray, kString, kCount, kInteger, kBoolean, kNull, kOther };

  Kind kind = Kind::kOther;
  int64_t count = 0;  // This has the bits of a count or an integer, and 1 for `true`.
  std::string text = {};
  std::string key = {};             // If the value is a member of an object, this is its key.
  std::vector<Json> children = {};  // An object's members are in byte order of their keys.

  // Returns the member `member_key` of an object, or null if it is missing or of another kind.
  const Json* Find(absl::string_view member_key, Kind member_kind) const;

  // Returns the member `member_key` of an object. It is an error unless that is an array of counts.
  absl::StatusOr<std::vector<int64_t>> Counts(absl::string_view member_key) const;
};

// Parses `text`. It checks the limits on nesting and on values before it parses anything, and the
// caller checks the size. A key that occurs twice in an object is an error.
absl::StatusOr<Json> ParseJson(absl::string_view text);

// Returns `text` as a JSON string in quotes, or an error if it is not UTF-8.
absl::StatusOr<std::string> JsonString(absl::string_view text);

// Returns `text` as a JSON string of only printable ASCII, which is safe on a terminal too. Text
// that is not UTF-8 has its bytes spelled out, as in \xff.
std::string PrintableJson(absl::string_view text);

}  // namespace tbe
