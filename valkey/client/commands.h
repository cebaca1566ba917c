// Commands as they are sent, and the hash slots that say where.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "absl/strings/string_view.h"
#include "absl/types/span.h"

namespace tbe::valkey {

inline constexpr int kSlots = 16384;

// The cluster specification's CRC16. `crc` is that of the text before `text`.
uint16_t Crc16(absl::string_view text, uint16_t crc = 0);

// The key has no braces, and so no hash tag.
inline int SlotOf(absl::string_view key) { return Crc16(key) % kSlots; }

// Each word is sent with its length, so no byte of it has a meaning.
using Words = absl::Span<const absl::string_view>;
void AppendCommand(Words words, std::string& out);

// Any of them may be sent twice, and they may run in any order.
class Commands {
 public:
  // Its key is `words[1]`.
  void Add(Words words) { AddFor(SlotOf(words[1]), words); }

  // For the primary of `slot`.
  void AddFor(int slot, Words words);

  // Makes `words` a part of the last command, so that they follow it on the same connection. The
  // reply is then the first that is an error, or else the last.
  void Chain(Words words);

  size_t size() const { return entries_.size(); }
  int slot(size_t command) const { return entries_[command].slot; }
  int replies(size_t command) const { return entries_[command].replies; }
  absl::string_view text(size_t command) const {
    const size_t begin = command == 0 ? 0 : entries_[command - 1].end;
    return {text_.data() + begin, entries_[command].end - begin};
  }

 private:
  struct Entry {
    size_t end;
    int slot;
    int replies;
  };

  std::string text_;
  std::vector<Entry> entries_;
};

}  // namespace tbe::valkey
