// How a model is laid out as a safetensors file, for its reader and its writer. docs/formats.md
// describes the format.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"
#include "absl/types/span.h"
#include "tbe/internal/file/safetensors.h"
#include "tbe/layout.h"

namespace tbe {

inline constexpr char kVersionKey[] = "tbe.version";
inline constexpr char kVersion[] = "1";
inline constexpr char kHeaderChecksumKey[] = "tbe.crc32c";
inline constexpr char kOrderKey[] = "tbe.order";  // only where the given order is not byte order

// Every tensor's name has one of these prefixes, so no table's name can clash with anything.
inline constexpr char kRowsPrefix[] = "table/";
inline constexpr char kRemapPrefix[] = "remap/";
inline constexpr char kFillerPrefix[] = "filler/";

// A table's descriptor is under this prefix and its name, and the checksums of a tensor's chunks
// are under the next prefix and the tensor's name.
inline constexpr char kDescriptorPrefix[] = "tbe.table/";
inline constexpr char kChecksumsPrefix[] = "tbe.crc32c/";

// A table's rows or remap as a tensor: the first dimension counts the rows or the remap's entries.
TensorInfo RowsTensor(absl::string_view table, const TableLayout& layout);
TensorInfo RemapTensor(absl::string_view table, const Remap& remap);

// "format=int4,dim=64,remap=none". The tensors' shapes give the rest of a layout.
std::string EncodeDescriptor(const TableLayout& layout);
absl::StatusOr<TableLayout> DecodeDescriptor(absl::string_view descriptor);
const char* NameOf(Remap::Kind kind);

// Model::given_order() as "2,0,1". Decoding refuses all but an order of exactly `tables` tables.
std::string EncodeOrder(absl::Span<const int> order);
absl::StatusOr<std::vector<int>> DecodeOrder(absl::string_view text, size_t tables);

// The rows of a tensor that have one checksum: see RowsPerPiece.
struct Chunk {
  int tensor;
  int64_t first_row;
  int64_t rows;
  int64_t row_bytes;

  int64_t offset() const { return first_row * row_bytes; }
  int64_t bytes() const { return rows * row_bytes; }
};

// Appends the chunks of `info`, which comes from RowsTensor or RemapTensor and has number `tensor`.
void AppendChunks(int tensor, const TensorInfo& info, std::vector<Chunk>& chunks);

inline constexpr int kChecksumDigits = 8;
std::string EncodeChecksum(uint32_t checksum);

// Covers the metadata under "tbe." and each tensor's name, type and shape, but not their order or
// spelling in the JSON.
std::string HeaderChecksum(std::vector<TensorInfo> tensors, const Metadata& metadata);

}  // namespace tbe
