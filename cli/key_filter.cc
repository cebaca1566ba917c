#include "cli/key_filter.h"

#include <regex>

#include "absl/strings/str_cat.h"
#include "cli/arguments.h"

namespace tbe::cli {

absl::StatusOr<std::function<bool(absl::string_view key)>> KeyFilter(const std::string& pattern) {
  constexpr size_t kMaxPatternBytes = 8192;  // the pattern's parser recurses
  if (pattern.size() > kMaxPatternBytes) {
    return WrongCall(absl::StrCat("--tables is longer than ", kMaxPatternBytes, " bytes"));
  }
  try {
    // libstdc++'s default matcher recurses for each byte, and a long key would overflow the stack.
    const std::regex regex(pattern, std::regex::ECMAScript | std::regex_constants::__polynomial);
    return
        [regex](absl::string_view key) { return std::regex_search(key.begin(), key.end(), regex); };
  } catch (const std::regex_error& error) {
    return WrongCall(absl::StrCat("--tables is no regular expression: ", error.what()));
  }
}

}  // namespace tbe::cli
