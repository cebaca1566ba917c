// This file defines Quoted, which makes a user's text safe to put in a message.
#include <string>

#include "absl/strings/ascii.h"
#include "tbe/internal/util/escape.h"
#include "tbe/status_macros.h"

namespace tbe {
namespace {

// Masks anything in `text` that may be the password of an address. A user may pass an address
// wherever a path or a name is expected, and may mistype it too.
std::string WithoutPassword(absl::string_view text) {
  std::string safe(text);
  const size_t scheme_end = safe.find(":/");
  const size_t rest = safe.find_first_not_of(":/", scheme_end);
  if (rest == std::string::npos) return safe;
  const std::string key = "password=";
  const size_t query = absl::AsciiStrToLower(safe).find(key, rest);
  if (query != std::string::npos) safe.replace(query + key.size(), std::string::npos, "***");
  const size_t at = safe.rfind('@');
  if (at != std::string::npos && at > rest) safe.replace(rest, at - rest, "***");
  return safe;
}

}  // namespace

std::string Quoted(absl::string_view name) { return '"' + Escaped(WithoutPassword(name)) + '"'; }

}  // namespace tbe
