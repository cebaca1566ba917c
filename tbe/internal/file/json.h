// The JSON of file headers. Only json.cc includes the JSON library, which is slow to compile.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"

namespace tbe {

inline constexpr int64_t kMaxJsonBytes = 100'000'000;  // as in safetensors' own reader
inline constexpr int kMaxJsonNesting = 32;
inline constexpr int kMaxJsonValues = 3'000'000;

struct Json {
  // A count is an integer from 0 to INT64_MAX.
  enum class Kind : uint8_t { kObject, kArray, kString, kCount, kNull, kOther };

  Kind kind = Kind::kOther;
  int64_t count = 0;
  std::string text = {};
  std::string key = {};             // under which an object holds this value
  std::vector<Json> children = {};  // an object's are in byte order of their keys

  // The member of an object, if it is there and of that kind.
  const Json* Find(absl::string_view member_key, Kind member_kind) const;
};

// Refuses text past the limits before it parses any, and a key that occurs twice in an object.
absl::StatusOr<Json> ParseJson(absl::string_view text);

// `text` as a JSON string, in quotes. Refuses what is not UTF-8. With `ascii`, all but printable
// ASCII is escaped, so that it is safe on a terminal too.
absl::StatusOr<std::string> JsonString(absl::string_view text, bool ascii = false);

}  // namespace tbe
