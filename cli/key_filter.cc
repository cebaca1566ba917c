#include "cli/key_filter.h"

// The matcher recurses through a pattern's states, and libstdc++'s own limit overflows the stack.
#define _GLIBCXX_REGEX_STATE_LIMIT 20000  // NOLINT(bugprone-reserved-identifier)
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
    // libstdc++'s default matcher backtracks, and recurses for each byte of the key.
    constexpr auto kSyntax =
        std::regex::ECMAScript | std::regex::nosubs | std::regex_constants::__polynomial;
    std::regex regex(pattern, kSyntax);  // alone first, as the next line would balance "a)(b"
    // One pass over the key, where a search would make one from each of its bytes.
    regex.assign(absl::StrCat("[^]*(?:", pattern, ")"), kSyntax);
    return [regex](absl::string_view key) {
      return std::regex_search(key.begin(), key.end(), regex,
                               std::regex_constants::match_continuous);
    };
  } catch (const std::regex_error& error) {
    const char* cause = error.what();
    if (error.code() == std::regex_constants::error_space) cause = "it repeats too much";
    if (pattern[0] == '*') cause = "any text is .* here, not * as in a shell";
    return WrongCall(absl::StrCat("--tables is no regular expression that tbe takes: ", cause));
  }
}

}  // namespace tbe::cli
