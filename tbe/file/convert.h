// This file declares the two functions that make a model file from a training checkpoint.
// QuantizeCheckpoint quantizes the checkpoint's floats, and ImportCheckpoint copies rows that
// another library has quantized already.
//
// `input` is the path of a safetensors file. For a checkpoint that is split over several such
// files, called shards, it is the path of the JSON index that lists them. It may also be a
// directory that holds either kind of checkpoint, or the safetensors shards of a PyTorch
// distributed checkpoint, each of which may have only a part of a table. A tensor's name in the
// checkpoint is called its key. docs/checkpoints.md is the manual.
//
// Both functions work on a few rows at a time, and need about 2 MiB for each thread plus the
// remaps. They keep no reference to their arguments, and any number of calls may run at once. They
// replace `output` atomically, and leave it untouched if they fail or are cancelled (see
// tbe/cancel.h).
//
// Both return an error if `output` is one of the input files, or if the checkpoint yields no table,
// lacks a shard, has a tensor whose parts leave a gap or overlap, or changes while it is read. A
// setting for a table that the checkpoint does not yield is an error too.
#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"
#include "tbe/feature.h"
#include "tbe/layout.h"
#include "tbe/model.h"
#include "tbe/quant/quantize.h"

namespace tbe {

// A Progress callback is told how many of the model's bytes are written, and how many there are in
// all. Calls come from any thread, but never overlap.
using Progress = std::function<void(int64_t done, int64_t total)>;

// A ByTable holds a setting that may differ from table to table. `named` gives the value for the
// tables that it names, and `others` gives it for all the rest.
template <typename T>
struct ByTable {
  std::optional<T> others = std::nullopt;
  std::map<std::string, T> named = {};

  // Returns the value for `table`, or nothing if the setting has none for it.
  std::optional<T> For(const std::string& table) const {
    const auto found = named.find(table);
    return found == named.end() ? others : found->second;
  }
};

// A tensor that is in parts may have at most this many dimensions.
inline constexpr int kMaxTensorRank = 64;

// A TensorPart says where a file has a block of a tensor. The block's elements are little-endian,
// and follow one another in row-major order without gaps.
struct TensorPart {
  std::vector<int64_t> begin;  // The block begins at this index in each dimension of the tensor.
  std::vector<int64_t> shape;
  std::string path;
  int64_t file_offset = 0;
};

// A ListedTensor describes one tensor of a checkpoint that the caller has listed.
struct ListedTensor {
  std::string key;
  std::string dtype;  // This is the type's name in safetensors, such as "F32" or "I64".
  std::vector<int64_t> shape;

  // The parts must cover the tensor exactly. A tensor that the conversion does not read may have
  // none.
  std::vector<TensorPart> parts = {};
};

// ConvertOptions holds the options that quantizing and importing have in common. They refer to a
// table by the name that it gets in the model, except where they say otherwise.
struct ConvertOptions {
  // Every table needs a format, unless a budget chooses it. When quantizing, it is the format to
  // produce. When importing, it is the format that the rows already have.
  ByTable<RowFormat> format = {};

  // This returns whether the tensor with the given key is to become a table. If it is null, every
  // tensor that can be a table becomes one. It is called on the calling thread.
  std::function<bool(absl::string_view key)> select = nullptr;

  // If some tables are pruned, this is the path of a safetensors file with their remaps (see
  // tbe/remap.h). It has one integer tensor for each such table, under the table's name. A tensor
  // of shape [ids] is passed to WithArrayRemap, and one of shape [pairs, 2] to WithHashRemap. An
  // unsigned key of 2^63 or more keeps its bits, except that 2^64 - 1 is refused.
  std::string remaps = {};

  int threads = 0;  // 0 means one thread for each usable core.
  Progress progress = nullptr;

  // If this is set, a file at `output` is replaced even if it is not a model. See SaveOptions.
  bool force = false;

  // The model stores these features (see Model::WithFeatures). They are checked against the tables
  // before any row is read.
  std::vector<Feature> features = {};

  // This maps the name of a table to its default row (see WithDefaultRow in tbe/remap.h). Each such
  // table must be keyed, which means that `remaps` has a tensor of pairs for it.
  std::map<std::string, int64_t> default_rows = {};

  // If this is set, TorchRec's tables get the names that Producer::kTorchRec gives them, and not
  // their keys.
  bool short_names = false;

  // This maps a table's key, or the name that the table would otherwise get, to its new name.
  std::map<std::string, std::string> rename = {};

  // If this is set, each table that TorchRec's MCHManagedCollisionModule manages becomes a keyed
  // table with the module's keys, whose default row is its last. It is an error if there is no such
  // table, or if a table has another kind of manager or the key -1.
  bool managed_collisions = false;

  // The model stores these entries beside the checkpoint's own metadata, and they win where both
  // have a key (see Model::WithMetadata).
  Metadata metadata = {};

  // If this is not 0, the checkpoint must have exactly this many shards. The safetensors files of a
  // distributed checkpoint do not record a table's whole shape, so only this check notices that the
  // last of them is missing.
  int64_t shards = 0;

  // This lets you convert a checkpoint of a kind that tbe cannot list, such as one whose list of
  // tensors is a pickle. If it is not empty, these are the checkpoint's tensors. `input` then only
  // names the checkpoint in messages, and `shards` is ignored, since the whole shapes are known.
  std::vector<ListedTensor> tensors = {};
};

// QuantizeFileOptions holds the options of QuantizeCheckpoint.
struct QuantizeFileOptions : ConvertOptions {
  QuantizeMethod method = QuantizeMethod::kMinMax;

  // If this is set, the model file has at most this many bytes, and the tables get the formats
  // that give the least sum of squared errors within that size. `format` may still name tables,
  // which then keep those formats, but must have none for the others. Tables of position weights
  // that it does not name get kFp32. The checkpoint is read twice. A budget that the model cannot
  // fit is InvalidArgument.
  std::optional<int64_t> budget = std::nullopt;

  // With a budget, this may be the path of a sample of real requests (see tbe/file/request_file.h),
  // which are for the model's features. A row's error then counts as much as they use the row.
  std::string requests = {};
};

// A Producer is the library that quantized the rows of a checkpoint that is imported.
enum class Producer : uint8_t {
  // Each 2-D U8 tensor holds the output of PyTorch's embedding_bag_{byte,4bit,2bit}_prepack, and
  // becomes a table that is named by its key. PyTorch's 8-bit rows end in an fp32 scale and bias,
  // so they become kInt8F32. If they are only 4 bytes longer than ImportOptions::dim, they are
  // taken to end in an fp16 scale and bias instead, and become kInt8.
  kPyTorch,
  // The checkpoint is the state dict of a quantized TorchRec model. The scales and biases may be in
  // the rows, or in separate tensors. Each `embedding_bags.NAME.weight` and
  // `embeddings.NAME.weight` becomes the table NAME. If two modules use the same NAME, each of
  // those tables is named by its whole key without `.weight`.
  kTorchRec,
};

// ImportOptions holds the options of ImportCheckpoint.
struct ImportOptions : ConvertOptions {
  Producer from = Producer::kPyTorch;

  // This is the number of elements in a row, which usually follows from the row's size. It must be
  // given if the rows may be padded, and for PyTorch's 8-bit rows that end in an fp16 scale and
  // bias. A dim that does not fit the rows is an error.
  ByTable<int> dim = {};
};

// A ConvertedTable describes one table of the model that was written.
struct ConvertedTable {
  std::string name;
  TableLayout layout;            // Its pointers are null.
  int64_t input_bytes = 0;       // This is the table's size in the checkpoint.
  QuantizationError error = {};  // An import leaves this at zero.
  std::string key = {};
  int64_t parts = 1;  // The checkpoint has the table in this many parts.

  // If there are `requests` and they use the table, this is the relative error of what they read.
  std::optional<double> requested_error = std::nullopt;
};

// A LeftOutTensor is a tensor of the checkpoint that did not become a table. `cause` says why, such
// as "not 2-D". `reason` says the same after the tensor's type and shape: "F32 [8], not 2-D".
struct LeftOutTensor {
  std::string key;
  std::string reason;
  std::string cause;
};

// A ConvertReport says what became of the checkpoint's tensors.
struct ConvertReport {
  std::vector<ConvertedTable> tables;
  std::vector<LeftOutTensor> left_out;
  int64_t shards = 0;      // The tensors were in this many files.
  int64_t file_bytes = 0;  // This is the size of the model file.

  // Each note is a sentence for the user, about something that may make the model other than they
  // expect. It is safe to print.
  std::vector<std::string> notes;
};

// Quantizes each 2-D F64, F32, F16 or BF16 tensor that has at least one column into a table that is
// named by its key, unless the options give it another name. F64 is rounded to F32 first. The
// values that QuantizeTable refuses are refused here too (see tbe/file/quantize_table.h).
//
// Other tensors are left out, but two kinds are errors, because a table would go missing. A matrix
// of narrower floats, such as FP8, is an error unless `select` rejects it. A matrix of bytes is an
// error only if `select` is set and accepts it.
absl::StatusOr<ConvertReport> QuantizeCheckpoint(const std::string& input,
                                                 const std::string& output,
                                                 const QuantizeFileOptions& options);

// Copies quantized rows into a model without losing a bit, and drops their padding. Rows that fail
// CheckPackedRows (see tbe/file/check_packed.h) are refused, which usually means that the format or
// the producer is wrong. So is a table that is cut by columns, since each of its parts has scales
// of its own.
absl::StatusOr<ConvertReport> ImportCheckpoint(const std::string& input, const std::string& output,
                                               const ImportOptions& options);

}  // namespace tbe
