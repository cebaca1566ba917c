#include "tbe/internal/file/model_format.h"

#include <algorithm>
#include <map>

#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "crc32c/crc32c.h"
#include "tbe/file/features_json.h"
#include "tbe/internal/file/json.h"
#include "tbe/internal/util/parallel.h"
#include "tbe/status_macros.h"

namespace tbe {

int OldestFormatFor(const Model& model) {
  if (!model.features().empty()) return 2;
  for (const Table& table : model.tables()) {
    const Remap& remap = table.layout.remap;
    if (remap.kind != Remap::Kind::kHash) continue;
    const auto* slots = static_cast<const RemapSlot*>(remap.data);
    const auto is_negative = [](const RemapSlot& slot) { return slot.id < kPrunedId; };
    if (remap.default_row != kNoRow || std::any_of(slots, slots + remap.size, is_negative))
      return 2;
  }
  return 1;
}

TensorInfo RowsTensor(absl::string_view table, const TableLayout& layout) {
  return {absl::StrCat(kRowsPrefix, table), "U8", {layout.rows, layout.stride}, layout.bytes()};
}

TensorInfo RemapTensor(absl::string_view table, const Remap& remap) {
  const std::string name = absl::StrCat(kRemapPrefix, table);
  if (remap.kind == Remap::Kind::kHash) return {name, "I64", {remap.size, 2}, remap.bytes()};
  return {name, "I32", {remap.size}, remap.bytes()};
}

std::string EncodeDescriptor(const TableLayout& layout) {
  const uint32_t default_row = layout.remap.default_row;
  return absl::StrCat("format=", TraitsOf(layout.format).name, ",dim=", layout.dim,
                      ",remap=", NameOf(layout.remap.kind),
                      default_row == kNoRow ? "" : absl::StrCat(",default_row=", default_row));
}

absl::StatusOr<TableLayout> DecodeDescriptor(absl::string_view descriptor) {
  std::map<std::string, std::string> fields;
  for (const absl::string_view field : absl::StrSplit(descriptor, absl::MaxSplits(',', 4))) {
    fields.insert(absl::StrSplit(field, absl::MaxSplits('=', 1)));
  }
  TableLayout layout;
  layout.format = RowFormatNamed(fields["format"]).value_or(layout.format);
  for (const Remap::Kind kind : {Remap::Kind::kArray, Remap::Kind::kHash}) {
    if (fields["remap"] == NameOf(kind)) layout.remap.kind = kind;
  }
  if (uint32_t row = 0; absl::SimpleAtoi(fields["default_row"], &row))
    layout.remap.default_row = row;
  if (!absl::SimpleAtoi(fields["dim"], &layout.dim) || EncodeDescriptor(layout) != descriptor) {
    return InvalidArgument("its descriptor ", Quoted(descriptor), " is not understood");
  }
  return layout;
}

const char* NameOf(Remap::Kind kind) {
  return kind == Remap::Kind::kNone ? "none" : kind == Remap::Kind::kArray ? "array" : "hash";
}

std::string EncodeOrder(absl::Span<const int> order) { return absl::StrJoin(order, ","); }

absl::StatusOr<std::vector<int>> DecodeOrder(absl::string_view text, size_t tables) {
  const auto refusal = [&] {
    return InvalidArgument("its ", kOrderKey, " does not list each of its ", tables,
                           " tables once");
  };
  std::vector<int> order;
  std::vector<bool> listed(tables);
  for (const absl::string_view field : absl::StrSplit(text, ',')) {
    uint32_t index = 0;
    if (!absl::SimpleAtoi(field, &index) || index >= tables || listed[index]) return refusal();
    listed[index] = true;
    order.push_back(static_cast<int>(index));
  }
  if (order.size() != tables) return refusal();
  return order;
}

absl::StatusOr<std::string> EncodeFeatures(absl::Span<const Feature> features) {
  for (const Feature& feature : features) {
    TBE_RETURN_IF_ERROR(JsonString(feature.table).status());
    TBE_RETURN_IF_ERROR(JsonString(feature.position_weights).status());
  }
  std::string text = FeaturesToJson(features);
  if (text.size() <= kMaxJsonBytes) return text;
  return InvalidArgument("features of ", text.size(), " bytes are past the limit of ",
                         kMaxJsonBytes);
}

absl::StatusOr<Model> WithEncodedFeatures(const Model& model, absl::string_view text) {
  const absl::StatusOr<std::vector<Feature>> features = ParseFeatures(text);
  absl::StatusOr<Model> result = features.ok() ? model.WithFeatures(*features) : features.status();
  // A missing table must not be NotFound, which tells the caller that the whole model is absent.
  if (absl::IsNotFound(result.status())) result = InvalidArgument(result.status().message());
  return Within(std::move(result), "its stored features");
}

void AppendChunks(int tensor, const TensorInfo& info, std::vector<Chunk>& chunks) {
  const int64_t rows = info.shape[0];
  if (rows == 0) return;
  const int64_t row_bytes = info.bytes / rows;
  const int64_t step = RowsPerPiece(row_bytes);
  for (int64_t first = 0; first < rows; first += step) {
    chunks.push_back({tensor, first, std::min(step, rows - first), row_bytes});
  }
}

std::string EncodeChecksum(uint32_t checksum) {
  return absl::StrCat(absl::Hex(checksum, absl::kZeroPad8));
}

std::string HeaderChecksum(std::vector<TensorInfo> tensors, const Metadata& metadata) {
  std::string text;
  const auto add = [&](absl::string_view field) {
    absl::StrAppend(&text, field.size(), ":", field);
  };
  for (const auto& [key, value] : metadata) {
    if (!absl::StartsWith(key, "tbe.") || key == kHeaderChecksumKey) continue;
    add(key);
    add(value);
  }
  std::sort(tensors.begin(), tensors.end(),
            [](const TensorInfo& a, const TensorInfo& b) { return a.name < b.name; });
  for (const TensorInfo& tensor : tensors) {
    add(tensor.name);
    add(tensor.Describe());
  }
  return EncodeChecksum(crc32c::Crc32c(text));
}

}  // namespace tbe
