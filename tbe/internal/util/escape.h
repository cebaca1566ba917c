// These functions make a user's text safe to show. Text such as a table's name may come from a file
// that someone else wrote, and a terminal would obey the control characters in it. For a name in a
// message, use Quoted (tbe/status_macros.h), which is built on them.
#pragma once

#include <cstddef>
#include <cstdint>
#include <string>

#include "absl/strings/string_view.h"

namespace tbe {

// A Character is one character of UTF-8 text. `bytes` is 0 if the text is not valid there.
struct Character {
  uint32_t code;
  size_t bytes;
};

// Decodes the character that `text` starts with. `text` must not be empty.
Character FirstCharacter(absl::string_view text);

// Returns `text` as it would stand between the quotes of a string in C. Quotes, backslashes and
// bytes that are not UTF-8 are escaped. So is each character that would control a terminal, break
// the line, change the direction of the text, or be invisible.
std::string Escaped(absl::string_view text);

// Escapes the same characters as Escaped, except for quotes, backslashes and newlines. It is for a
// whole message, and does not change a name in it that has been escaped already.
std::string SafeForTerminal(absl::string_view text);

}  // namespace tbe
