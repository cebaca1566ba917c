#include "valkey/client/commands.h"

#include <algorithm>
#include <array>
#include <charconv>

namespace tbe::valkey {
namespace {

constexpr std::array<uint16_t, 256> kCrc16OfByte = [] {
  constexpr int kPolynomial = 0x1021;
  std::array<uint16_t, 256> table = {};
  for (int byte = 0; byte < 256; ++byte) {
    int crc = byte << 8;
    for (int bit = 0; bit < 8; ++bit) crc = (crc << 1) ^ ((crc & 0x8000) != 0 ? kPolynomial : 0);
    table[byte] = static_cast<uint16_t>(crc);
  }
  return table;
}();

char* EndLine(char* out) { return std::copy_n("\r\n", 2, out); }

char* WriteCount(char kind, size_t count, char* out) {
  *out++ = kind;
  return EndLine(std::to_chars(out, out + kMaxDigits, count).ptr);
}

}  // namespace

uint16_t Crc16(absl::string_view text, uint16_t crc) {
  for (const char c : text) crc = (crc << 8) ^ kCrc16OfByte[(crc >> 8) ^ static_cast<uint8_t>(c)];
  return crc;
}

// This does not use redisFormatCommandArgv, which allocates for each command. A lookup may have one
// command for each row.
void AppendCommand(Words words, std::string& out) {
  constexpr int kMaxFraming = kMaxDigits + 5;
  size_t most = kMaxFraming;
  for (const absl::string_view word : words) most += word.size() + kMaxFraming;
  out.resize(out.size() + most);
  char* next = WriteCount('*', words.size(), out.data() + out.size() - most);
  for (const absl::string_view word : words) {
    next = EndLine(std::copy(word.begin(), word.end(), WriteCount('$', word.size(), next)));
  }
  out.resize(next - out.data());
}

void Commands::AddFor(int slot, Words words) {
  AppendCommand(words, text_);
  constexpr int32_t kShortReplyBytes = 32;  // This covers a number, or the framing of a string.
  entries_.push_back({text_.size(), static_cast<int16_t>(slot), 1, kShortReplyBytes});
}

void Commands::Chain(Words words) {
  AppendCommand(words, text_);
  entries_.back().end = text_.size();
  ++entries_.back().replies;
}

}  // namespace tbe::valkey
