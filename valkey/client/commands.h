// This file declares how commands are encoded for the wire, and how a key is mapped to the hash
// slot that decides which node serves it.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "absl/strings/string_view.h"
#include "absl/types/span.h"

namespace tbe::valkey {

inline constexpr int kSlots = 16384;

// A 64-bit number has at most this many decimal digits.
inline constexpr int kMaxDigits = 20;

// Returns the CRC16 of the cluster specification. To continue an earlier text, pass its result as
// `crc`.
uint16_t Crc16(absl::string_view text, uint16_t crc = 0);

// Returns the hash slot of `key`, which must have no braces, and so no hash tag.
inline int SlotOf(absl::string_view key) { return Crc16(key) % kSlots; }

// Words are the name and the arguments of a command. Each is sent with its length, so it may hold
// any bytes.
using Words = absl::Span<const absl::string_view>;
void AppendCommand(Words words, std::string& out);

// Commands is a batch of encoded commands, each with its slot. They may run in any order, and any
// of them may be sent twice.
class Commands {
 public:
  // Adds a command whose key is `words[1]`.
  void Add(Words words) { AddFor(SlotOf(words[1]), words); }

  // Adds a command for the primary that serves `slot`.
  void AddFor(int slot, Words words);

  // Joins a further command to the last one, so that it follows on the same connection. Together
  // they get one reply, which is the first error, or else the last reply.
  void Chain(Words words);

  // Says that the reply to the last command may hold this many bytes of data. The client needs to
  // know that of long replies, so that it does not overfill the server's output buffer.
  void ExpectBytes(int64_t bytes) { entries_.back().reply_bytes += static_cast<int32_t>(bytes); }

  // The advice says what the user can do if a server does not know one of the commands, or forbids
  // it. It becomes a part of that error. The text must outlive this object.
  void set_advice(absl::string_view advice) { advice_ = advice; }
  absl::string_view advice() const { return advice_; }

  size_t size() const { return entries_.size(); }
  int slot(size_t command) const { return entries_[command].slot; }
  int replies(size_t command) const { return entries_[command].replies; }
  int32_t reply_bytes(size_t command) const { return entries_[command].reply_bytes; }
  absl::string_view text(size_t command) const {
    const size_t begin = command == 0 ? 0 : entries_[command - 1].end;
    return {text_.data() + begin, entries_[command].end - begin};
  }

 private:
  struct Entry {
    size_t end;
    int16_t slot;
    int16_t replies;
    int32_t reply_bytes;
  };

  std::string text_;
  std::vector<Entry> entries_;
  absl::string_view advice_;
};

}  // namespace tbe::valkey
