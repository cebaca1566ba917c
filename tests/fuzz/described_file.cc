#include "tests/fuzz/described_file.h"

#include <algorithm>
#include <cstdint>
#include <vector>

#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "crc32c/crc32c.h"
#include "tbe/internal/file/model_format.h"
#include "tbe/internal/file/safetensors.h"

namespace tbe::test {
namespace {

constexpr uint64_t kMaxDataBytes = 5 << 18;  // enough for a second chunk

std::string WithLength(absl::string_view text) {
  const absl::string_view header = text.substr(0, text.find('\n'));
  const uint64_t length = header.size();
  return absl::StrCat(absl::string_view(reinterpret_cast<const char*>(&length), sizeof(length)),
                      header, text.substr(std::min(header.size() + 1, text.size())));
}

// One that does not fit `room` gets no bytes, which its reader has to notice.
TensorInfo DescribedTensor(const std::vector<absl::string_view>& fields, uint64_t room) {
  TensorInfo tensor = {std::string(fields[0]), std::string(fields[1]), {}};
  uint64_t bytes = absl::EndsWith(tensor.dtype, "64")   ? 8
                   : absl::EndsWith(tensor.dtype, "32") ? 4
                   : absl::EndsWith(tensor.dtype, "16") ? 2
                                                        : 1;
  for (const absl::string_view text : absl::StrSplit(fields[2], ',')) {
    if (int64_t size = 0; absl::SimpleAtoi(text, &size)) {
      tensor.shape.push_back(size);
      bytes *= size;
    }
  }
  tensor.bytes = static_cast<int64_t>(bytes <= room ? bytes : 0);
  return tensor;
}

std::string Repeated(absl::string_view pattern, size_t bytes) {
  std::string text(pattern);
  while (!text.empty() && text.size() < bytes) text += text;
  text.resize(bytes);
  return text;
}

std::string ChunkChecksums(const TensorInfo& tensor, const std::string& bytes) {
  if (tensor.shape.empty() || tensor.shape[0] < 1 || tensor.shape[0] > tensor.bytes) return "";
  std::vector<Chunk> chunks;
  AppendChunks(0, tensor, chunks);
  std::string checksums;
  for (const Chunk& chunk : chunks) {
    checksums += EncodeChecksum(crc32c::Crc32c(bytes.data() + chunk.offset(), chunk.bytes()));
  }
  return checksums;
}

}  // namespace

std::string DescribedFile(absl::string_view description) {
  if (absl::ConsumePrefix(&description, "!")) return std::string(description);
  if (absl::StartsWith(description, "{")) return WithLength(description);
  std::vector<TensorInfo> tensors;
  Metadata metadata;
  std::string data;
  for (const absl::string_view line : absl::StrSplit(description, '\n')) {
    const std::vector<absl::string_view> fields = absl::StrSplit(line, absl::MaxSplits('|', 3));
    if (fields.size() == 2) metadata[std::string(fields[0])] = std::string(fields[1]);
    if (fields.size() != 4) continue;
    const TensorInfo& tensor =
        tensors.emplace_back(DescribedTensor(fields, kMaxDataBytes - data.size()));
    const std::string bytes = Repeated(fields[3], tensor.bytes);
    data += bytes;
    if (metadata.count(kVersionKey) == 0) continue;
    metadata.emplace(kChecksumsPrefix + tensor.name, ChunkChecksums(tensor, bytes));
  }
  metadata.emplace(kHeaderChecksumKey, HeaderChecksum(tensors, metadata));
  return EncodeHeader(tensors, metadata).value_or("") + data;
}

}  // namespace tbe::test
