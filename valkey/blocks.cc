#include "valkey/blocks.h"

#include <algorithm>
#include <array>
#include <charconv>
#include <cstring>

#include "absl/strings/str_cat.h"
#include "tbe/status_macros.h"

namespace tbe::valkey {
namespace {

// Two ranges with at most this many bytes between them are fetched as one, because a server sends
// those bytes in less time than it takes to run another command.
constexpr int64_t kLargestGap = 512;

// Ranges are not joined beyond this size, because a block of very wide rows can be as large as a
// server's whole output buffer.
constexpr int64_t kLargestRange = 128 << 10;

}  // namespace

BlockKeys::BlockKeys(const Keys& keys, VersionId version)
    : key_(keys.of(version)), prefix_bytes_(key_.size()), prefix_crc_(Crc16(key_)) {
  key_.resize(prefix_bytes_ + kMaxDigits);
}

absl::string_view BlockKeys::KeyOf(int64_t block) {
  char* number = key_.data() + prefix_bytes_;
  const size_t digits = std::to_chars(number, number + kMaxDigits, block).ptr - number;
  return {key_.data(), prefix_bytes_ + digits};
}

void BlockKeys::AddCommand(absl::string_view verb, int64_t block, Words arguments,
                           Commands& commands) {
  std::array<absl::string_view, 4> words = {verb, KeyOf(block)};
  std::copy(arguments.begin(), arguments.end(), words.begin() + 2);
  commands.AddFor(SlotOfKey(words[1]), {words.data(), 2 + arguments.size()});
}

void EncodeBlock(VersionId version, const Part& part, int64_t block, const uint8_t* items,
                 int64_t stride, std::string& value) {
  value.resize(part.bytes_of(block));
  char* next = value.data();
  const int64_t count = part.items_in(block);
  for (int64_t item = 0, group = 0; item < count; ++group) {
    const char* begin = next;
    for (const int64_t end = std::min(item + part.group_items, count); item < end; ++item) {
      std::memcpy(next, items + item * stride, part.item_bytes);
      next += part.item_bytes;
    }
    const uint32_t checksum =
        GroupChecksum(version, part.first_block + block, group, begin, next - begin);
    std::memcpy(next, &checksum, kChecksumBytes);
    next += kChecksumBytes;
  }
}

void Reading::Add(const StoredTable& table, const Part& part, int64_t first, int64_t count,
                  uint8_t* out) {
  while (count > 0) {
    const int64_t block = first / part.block_items();
    const auto in_block = static_cast<uint32_t>(first % part.block_items());
    const int32_t group = in_block / static_cast<uint32_t>(part.group_items);
    const int32_t in_group = in_block % static_cast<uint32_t>(part.group_items);
    const int32_t items = std::min(count, part.group_items - in_group);
    const int64_t group_items = std::min(part.group_items, part.items - (first - in_group));
    const int64_t begin = group * part.group_bytes();
    const int64_t end = begin + group_items * part.item_bytes + kChecksumBytes;
    copies_.push_back({group, in_group, items, out});

    Range* last = ranges_.empty() ? nullptr : &ranges_.back();
    if (last != nullptr && last->part == &part && last->block == block && end >= last->end &&
        begin <= last->end + kLargestGap && end - last->begin <= kLargestRange) {
      last->end = end;
      last->copies_end = copies_.size();
    } else {
      ranges_.push_back({&table, &part, block, begin, end, copies_.size()});
    }
    first += items;
    count -= items;
    out += items * part.item_bytes;
  }
}

absl::Status Reading::Run(Cluster& cluster, Deadline deadline) {
  Commands commands;
  for (const Range& range : ranges_) {
    const absl::AlphaNum first(range.begin);
    const absl::AlphaNum last(range.end - 1);
    keys_.AddCommand("GETRANGE", range.part->first_block + range.block,
                     {first.Piece(), last.Piece()}, commands);
    commands.ExpectBytes(range.end - range.begin);
  }
  return cluster.Run(commands, deadline, [this](size_t range, const Node& from, Reply reply) {
    return Take(range, from, TextOf(*reply));
  });
}

absl::Status Reading::Take(size_t number, const Node& from, absl::string_view bytes) const {
  const Range& range = ranges_[number];
  const Part& part = *range.part;
  const auto lost = [&](const Copy& copy, absl::string_view how) {
    return absl::DataLossError(absl::StrCat(
        &part == &range.table->rows ? "row " : "remap entry ",
        range.block * part.block_items() + copy.group * part.group_items + copy.first_item,
        " of table ", Quoted(range.table->name), " on node ", from.endpoint().ToString(), " is ",
        how));
  };
  size_t i = number == 0 ? 0 : ranges_[number - 1].copies_end;
  if (bytes.empty()) {
    return lost(copies_[i],
                "missing: it was evicted or lost, or a newer version has replaced it. Opening the "
                "address again gives the version that is served now");
  }
  if (static_cast<int64_t>(bytes.size()) != range.end - range.begin) {
    return lost(copies_[range.copies_end - 1], "damaged: its block is cut short");
  }
  for (int32_t verified = -1; i < range.copies_end; ++i) {
    const Copy& copy = copies_[i];
    const absl::string_view group =
        bytes.substr(copy.group * part.group_bytes() - range.begin, part.group_bytes());
    if (copy.group != verified) {
      const size_t size = group.size() - kChecksumBytes;
      const uint32_t checksum =
          GroupChecksum(version_, part.first_block + range.block, copy.group, group.data(), size);
      if (std::memcmp(&checksum, group.data() + size, kChecksumBytes) != 0) {
        return lost(copy, "damaged: it does not match its checksum");
      }
      verified = copy.group;
    }
    std::memcpy(copy.out, group.data() + copy.first_item * part.item_bytes,
                copy.items * part.item_bytes);
  }
  return absl::OkStatus();
}

}  // namespace tbe::valkey
