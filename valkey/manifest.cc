#include "valkey/manifest.h"

#include <utility>

#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "crc32c/crc32c.h"
#include "tbe/internal/file/model_format.h"
#include "tbe/internal/lookup/validate.h"
#include "tbe/status_macros.h"
#include "valkey/client/address.h"
#include "valkey/metadata.h"

namespace tbe::valkey {
namespace {

constexpr char kMagic[] = "tbe ";
constexpr char kFeaturesPrefix[] = "@features ";  // A table's name would have its @ encoded.
constexpr int64_t kMaxBlockBytes = 16 << 20;

// A server adds a header and a terminator to a string, and keeps the line end that it read with it.
constexpr int64_t kStringOverhead = 16;

// Returns the least size class of jemalloc that holds `bytes`. Each doubling has four classes.
int64_t SizeClassOf(int64_t bytes) {
  int64_t step = 16;
  while (8 * step < bytes) step *= 2;
  return (bytes + step - 1) / step * step;
}

int64_t EntryBytes(Remap::Kind kind) { return Remap{kind, 1}.bytes(); }

// Picks the sizes of a part's groups and blocks. Storing the items has three overheads, and each is
// held to about 1/16 of their size: the checksums, the key with the server's record of it, and what
// the server's allocator rounds up.
Part PlanPart(int64_t items, int64_t item_bytes, int64_t key_bytes) {
  constexpr int64_t kLeastGroupBytes = int64_t{16} * kChecksumBytes;
  Part part = {items, item_bytes, (kLeastGroupBytes + item_bytes - 1) / item_bytes};
  // Small blocks spread a small table over more nodes, and large ones need fewer keys.
  const int64_t least =
      std::max<int64_t>(items * item_bytes < (64 << 20) ? 4096 : 12288, 32 * key_bytes);
  for (int64_t size = SizeClassOf(least);; size = SizeClassOf(size + 1)) {
    part.block_groups = (size - kStringOverhead) / part.group_bytes();
    if (part.block_groups * part.group_bytes() >= size - size / 16) return part;
  }
}

void Append(StoredTable table, Manifest& manifest) {
  for (Part* part : {&table.rows, &table.remap}) {
    part->first_block = manifest.blocks;
    manifest.blocks += part->blocks();
  }
  manifest.row_bytes += table.layout.bytes();
  manifest.remap_bytes += table.layout.remap.bytes();
  manifest.tables.push_back(std::move(table));
}

std::string ChecksumLine(absl::string_view lines, VersionId version) {
  return EncodeChecksum(GroupChecksum(version, -1, 0, lines.data(), lines.size())) + "\n";
}

std::string EncodePart(const Part& part) {
  return absl::StrCat(part.items, " ", part.group_items, " ", part.block_groups);
}

absl::StatusOr<Part> DecodePart(const absl::string_view* fields, int64_t item_bytes) {
  Part part = {0, item_bytes};
  if (absl::SimpleAtoi(fields[0], &part.items) && absl::SimpleAtoi(fields[1], &part.group_items) &&
      absl::SimpleAtoi(fields[2], &part.block_groups) && part.group_items >= 1 &&
      part.group_items <= kMaxBlockBytes && part.block_groups >= 1 &&
      part.block_groups <= kMaxBlockBytes / part.group_bytes()) {
    return part;
  }
  return InvalidArgument("its blocks are not understood");
}

absl::StatusOr<StoredTable> DecodeTable(absl::string_view line) {
  const std::vector<absl::string_view> fields = absl::StrSplit(line, absl::MaxSplits(' ', 8));
  const std::optional<std::string> name = PercentDecoded(fields[0]);
  if (fields.size() != 8 || !name) return InvalidArgument("it is not understood");
  TBE_ASSIGN_OR_RETURN(TableLayout layout, DecodeDescriptor(fields[1]));
  layout.stride = RowBytes(layout.format, std::clamp(layout.dim, 1, kMaxDim));
  TBE_ASSIGN_OR_RETURN(const Part rows, DecodePart(&fields[2], layout.stride));
  TBE_ASSIGN_OR_RETURN(const Part remap, DecodePart(&fields[5], EntryBytes(layout.remap.kind)));
  layout.rows = rows.items;
  layout.remap.size = remap.items;
  TBE_RETURN_IF_ERROR(CheckShape(layout));
  if (layout.remap.kind == Remap::Kind::kNone && remap.items != 0) {
    return InvalidArgument("it has entries of no remap");
  }
  return StoredTable{*name, layout, rows, remap};
}

}  // namespace

std::string VersionText(VersionId version) { return absl::StrFormat("%013x", version); }

std::optional<VersionId> ParseVersion(absl::string_view text) {
  VersionId version = 0;
  if (absl::SimpleHexAtoi(text, &version) && version > 0 && VersionText(version) == text) {
    return version;
  }
  return std::nullopt;
}

Keys::Keys(absl::string_view name) : prefix_("tbe:" + PercentEncoded(name) + ":") {}

uint32_t GroupChecksum(VersionId version, int64_t block, int64_t group, const void* data,
                       size_t bytes) {
  const uint64_t seed = HashOfId(HashOfId(HashOfId(version) + block) + group);
  return crc32c::Extend(static_cast<uint32_t>(seed), static_cast<const uint8_t*>(data), bytes);
}

int64_t AllocatedBytes(int64_t bytes) { return SizeClassOf(bytes + kStringOverhead); }

Manifest Manifest::Of(const Model& model, const Keys& keys, VersionId version) {
  const int64_t key_bytes = keys.of(version).size();
  Manifest manifest = {version, {}};
  for (const int index : model.given_order()) {
    const Table& table = model.tables()[index];
    TableLayout layout = table.layout;
    layout.data = nullptr;
    layout.stride = layout.row_bytes();
    layout.remap.data = nullptr;
    if (layout.remap.kind == Remap::Kind::kNone) layout.remap.size = 0;
    Append({table.name, layout, PlanPart(layout.rows, layout.stride, key_bytes),
            PlanPart(layout.remap.size, EntryBytes(layout.remap.kind), key_bytes)},
           manifest);
  }
  manifest.metadata = EncodeMetadataBlock(model.metadata(), manifest);
  return manifest;
}

std::string Manifest::Encode() const {
  std::string text = absl::StrCat(kMagic, format, "\n");
  if (!features.empty()) absl::StrAppend(&text, kFeaturesPrefix, features, "\n");
  for (const StoredTable& table : tables) {
    absl::StrAppend(&text, PercentEncoded(table.name), " ", EncodeDescriptor(table.layout), " ",
                    EncodePart(table.rows), " ", EncodePart(table.remap), "\n");
  }
  return text + ChecksumLine(text, version);
}

absl::StatusOr<Manifest> Manifest::Decode(absl::string_view text, VersionId version) {
  const absl::string_view body =
      text.substr(0, text.size() - std::min<size_t>(text.size(), kChecksumDigits + 1));
  std::vector<absl::string_view> lines =
      absl::StrSplit(body, absl::MaxSplits('\n', kMaxTables + 2));
  int format = 0;
  const bool has_format =
      absl::ConsumePrefix(&lines[0], kMagic) && absl::SimpleAtoi(lines[0], &format);
  if (has_format && (format < 1 || format > kNewestFormat)) {
    return absl::UnimplementedError(absl::StrCat(
        "it is stored in format ", format, ", but this tbe reads formats 1 to ", kNewestFormat));
  }
  if (!has_format || !lines.back().empty() ||
      text.substr(body.size()) != ChecksumLine(body, version)) {
    return absl::DataLossError("its manifest is damaged");
  }
  Manifest manifest = {version, {}};
  manifest.format = format;
  for (size_t i = 1; i + 1 < lines.size(); ++i) {
    if (i == 1 && absl::ConsumePrefix(&lines[i], kFeaturesPrefix)) {
      manifest.features = std::string(lines[i]);
      continue;
    }
    absl::StatusOr<StoredTable> table = DecodeTable(lines[i]);
    TBE_RETURN_IF_ERROR(Within(table.status(), "line ", i + 1, " of its manifest"));
    Append(*std::move(table), manifest);
  }
  return manifest;
}

}  // namespace tbe::valkey
