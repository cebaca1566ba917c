#include "tbe/internal/util/escape.h"

#include <algorithm>
#include <iterator>
#include <utility>

#include "absl/strings/escaping.h"

namespace tbe {
namespace {

// These are the ranges of the characters beyond ASCII that are escaped. The two joiners, U+200C and
// U+200D, are not among them, because ordinary words of several scripts need them.
constexpr std::pair<uint32_t, uint32_t> kUnprintable[] = {
    {0x80, 0x9F},        // control characters
    {0xAD, 0xAD},        // the soft hyphen
    {0x61C, 0x61C},      // the Arabic letter mark, which sets the direction
    {0x200B, 0x200B},    // the space of no width
    {0x200E, 0x200F},    // marks of direction
    {0x2028, 0x202E},    // line breaks, and overrides of direction
    {0x2060, 0x206F},    // invisible operators, and isolates of direction
    {0xFEFF, 0xFEFF},    // the byte order mark
    {0xE0000, 0xE007F},  // invisible tags
};

bool IsPrintableNonAscii(Character character) {
  const auto holds = [&](const auto& range) {
    return character.code >= range.first && character.code <= range.second;
  };
  return character.bytes > 1 &&
         std::none_of(std::begin(kUnprintable), std::end(kUnprintable), holds);
}

// Escapes `text`, except for the ASCII characters in `kept`.
std::string Escape(absl::string_view text, absl::string_view kept) {
  std::string escaped;
  escaped.reserve(text.size());
  while (!text.empty()) {
    const char first = text.front();
    const Character character = FirstCharacter(text);
    const absl::string_view bytes = text.substr(0, std::max<size_t>(character.bytes, 1));
    const bool is_plain = first > '\'' && first <= '~' && first != '\\';
    if (is_plain || kept.find(first) != kept.npos || IsPrintableNonAscii(character)) {
      escaped.append(bytes.data(), bytes.size());
    } else {
      escaped += absl::CEscape(bytes);
    }
    text.remove_prefix(bytes.size());
  }
  return escaped;
}

}  // namespace

Character FirstCharacter(absl::string_view text) {
  const auto lead = static_cast<uint8_t>(text[0]);
  if (lead < 0x80) return {lead, 1};
  if (lead < 0xC0 || lead >= 0xF8) return {0, 0};
  const size_t bytes = lead < 0xE0 ? 2 : lead < 0xF0 ? 3 : 4;
  uint32_t code = lead & (0x7F >> bytes);
  for (size_t i = 1; i < bytes; ++i) {
    if (i == text.size() || (text[i] & 0xC0) != 0x80) return {0, 0};
    code = (code << 6) | (text[i] & 0x3F);
  }
  // A code below these has a shorter encoding, which is the only valid one.
  constexpr uint32_t kLeast[] = {0x80, 0x800, 0x10000};
  const bool is_surrogate = code >= 0xD800 && code <= 0xDFFF;
  if (code < kLeast[bytes - 2] || code > 0x10FFFF || is_surrogate) return {0, 0};
  return {code, bytes};
}

std::string Escaped(absl::string_view text) { return Escape(text, ""); }

std::string SafeForTerminal(absl::string_view text) { return Escape(text, "\"'\\\n"); }

}  // namespace tbe
