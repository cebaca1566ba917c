// This file implements the flag --tables. It is a file of its own because <regex> is slow to
// compile.

// The matcher recurses through a pattern's states, and libstdc++'s own limit overflows the stack.
#define _GLIBCXX_REGEX_STATE_LIMIT 20000  // NOLINT(bugprone-reserved-identifier)
#include <regex>

#include "absl/strings/str_cat.h"
#include "cli/arguments.h"
#include "tbe/status_macros.h"

namespace tbe::cli {

absl::StatusOr<std::function<bool(absl::string_view key)>> Arguments::KeyFilter() const {
  if (!Has("tables")) return nullptr;
  TBE_ASSIGN_OR_RETURN(const std::string pattern, Text("tables"));
  constexpr size_t kMaxPatternBytes = 8192;  // The pattern's parser recurses.
  if (pattern.size() > kMaxPatternBytes) {
    return WrongCall(absl::StrCat("--tables is longer than ", kMaxPatternBytes, " bytes"));
  }
  try {
    // libstdc++'s default matcher backtracks, and recurses for each byte of the key.
    constexpr auto kSyntax =
        std::regex::ECMAScript | std::regex::nosubs | std::regex_constants::__polynomial;
    // The pattern is compiled alone first, because the parentheses below would balance "a)(b".
    std::regex regex(pattern, kSyntax);
    // This prefix finds a match in one pass over the key. A search would start a pass at each byte.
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
