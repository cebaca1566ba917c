// This file defines how a model is laid out as a safetensors file. The reader and the writer share
// it, and docs/formats.md describes the format.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"
#include "absl/types/span.h"
#include "tbe/internal/file/safetensors.h"
#include "tbe/model.h"

namespace tbe {

// A reader takes the formats from 1 up to this one, in a file and in a cluster.
inline constexpr int kNewestFormat = 2;

// Returns the oldest format that can hold `model`, so that as many releases as possible read it.
// Format 2 adds stored features, default rows and negative keys. This reads all the hash remaps,
// which must be in host memory and must not change until the model has been written.
int OldestFormatFor(const Model& model);

// These are keys of the metadata. kOrderKey is present only if Model::given_order() is not byte
// order, and kFeaturesKey only if the model stores features.
inline constexpr char kVersionKey[] = "tbe.version";
inline constexpr char kHeaderChecksumKey[] = "tbe.crc32c";
inline constexpr char kOrderKey[] = "tbe.order";
inline constexpr char kFeaturesKey[] = "tbe.features";

// Every tensor's name has one of these prefixes, so no table's name can clash with anything. A
// filler is a tensor of zeros that aligns the next one, since safetensors allows no gaps.
inline constexpr char kRowsPrefix[] = "table/";
inline constexpr char kRemapPrefix[] = "remap/";
inline constexpr char kFillerPrefix[] = "filler/";

// In the metadata, a table's descriptor has the first prefix and the table's name as its key. The
// checksums of a tensor's chunks have the second prefix and the tensor's name.
inline constexpr char kDescriptorPrefix[] = "tbe.table/";
inline constexpr char kChecksumsPrefix[] = "tbe.crc32c/";

// Each key of Model::metadata() is stored after this prefix, so it cannot clash with a key of the
// format, and the header's checksum covers it. A reader of format 1 ignores such keys.
inline constexpr char kUserMetadataPrefix[] = "tbe.metadata/";

// These two describe the tensor that holds a table's rows, or its remap. The first dimension counts
// the rows, or the remap's entries.
TensorInfo RowsTensor(absl::string_view table, const TableLayout& layout);
TensorInfo RemapTensor(absl::string_view table, const Remap& remap);

// A descriptor is a text such as "format=int4,dim=64,remap=none", or with a default row
// "format=int4,dim=64,remap=hash,default_row=7". The tensors' shapes give the rest of a layout.
std::string EncodeDescriptor(const TableLayout& layout);
absl::StatusOr<TableLayout> DecodeDescriptor(absl::string_view descriptor);
const char* NameOf(Remap::Kind kind);

// These two convert Model::given_order() to and from a text such as "2,0,1". Decoding refuses a
// text that does not list each of `tables` tables exactly once.
std::string EncodeOrder(absl::Span<const int> order);
absl::StatusOr<std::vector<int>> DecodeOrder(absl::string_view text, size_t tables);

// Returns FeaturesToJson(features), or an error if a reader could not get them back from that.
absl::StatusOr<std::string> EncodeFeatures(absl::Span<const Feature> features);

// Returns `model` with the features that `text` stores, once they are checked against its tables.
absl::StatusOr<Model> WithEncodedFeatures(const Model& model, absl::string_view text);

// A Chunk is a range of a tensor's rows that has one checksum. RowsPerPiece gives its length.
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

// A checksum is a CRC32C, and is written with this many hexadecimal digits.
inline constexpr int kChecksumDigits = 8;
std::string EncodeChecksum(uint32_t checksum);

// Returns the checksum of a header. It covers the metadata under "tbe." and each tensor's name,
// type and shape. It does not depend on their order or spelling in the JSON, which other tools may
// change.
std::string HeaderChecksum(std::vector<TensorInfo> tensors, const Metadata& metadata);

}  // namespace tbe
