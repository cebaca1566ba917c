#include "valkey/metadata.h"

#include <algorithm>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"

namespace tbe::valkey {
namespace {

// This follows each key and each value, neither of which may contain it.
constexpr absl::string_view kEnd("\0", 1);

// The block has one group, so it ends in one checksum.
std::string ChecksumOf(absl::string_view text, const Manifest& manifest) {
  const uint32_t checksum =
      GroupChecksum(manifest.version, manifest.blocks, 0, text.data(), text.size());
  return {reinterpret_cast<const char*>(&checksum), kChecksumBytes};
}

}  // namespace

std::string EncodeMetadataBlock(const Metadata& metadata, const Manifest& manifest) {
  std::string text;
  for (const auto& [key, value] : metadata) absl::StrAppend(&text, key, kEnd, value, kEnd);
  return text.empty() ? text : text + ChecksumOf(text, manifest);
}

absl::StatusOr<Metadata> DecodeMetadataBlock(absl::string_view block, const Manifest& manifest) {
  const absl::string_view text =
      block.substr(0, block.size() - std::min<size_t>(block.size(), kChecksumBytes));
  const std::vector<absl::string_view> words =
      absl::StrSplit(text, absl::MaxSplits(kEnd[0], 2 * kMaxMetadataKeys));
  if (block.substr(text.size()) != ChecksumOf(text, manifest) || words.size() % 2 != 1 ||
      !words.back().empty()) {
    return absl::DataLossError("its metadata is damaged");
  }
  Metadata metadata;
  for (size_t i = 0; i + 1 < words.size(); i += 2) metadata.emplace(words[i], words[i + 1]);
  return metadata;
}

}  // namespace tbe::valkey
