// Makes a model file of a checkpoint, by quantizing its floats or importing its packed rows.
//
// `input` is a safetensors file, an index of several, or a directory that holds either. Both calls
// stream, in about 2 MiB for each thread plus the remaps. They replace `output` atomically, leave
// it untouched if they fail or are cancelled (tbe/cancel.h), and refuse one that is among their
// inputs. They refuse a checkpoint that gives no table, lacks a shard, has only part of a tensor or
// changes while it is read, and a setting for a table that it does not give.
#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"
#include "tbe/layout.h"
#include "tbe/model.h"
#include "tbe/quant/quantize.h"

namespace tbe {

// Takes the bytes of the model that are written, and their total. Calls come from any thread, but
// never overlap.
using Progress = std::function<void(int64_t done, int64_t total)>;

// A setting that tables may differ in.
template <typename T>
struct ByTable {
  std::optional<T> others = std::nullopt;  // for the tables that are not named
  std::map<std::string, T> named = {};

  std::optional<T> For(const std::string& table) const {
    const auto found = named.find(table);
    return found == named.end() ? others : found->second;
  }
};

struct ConvertOptions {
  ByTable<RowFormat> format = {};  // every table needs one

  // Whether to take the tensor of this key. Null: take all that can be tables.
  std::function<bool(absl::string_view key)> select = nullptr;

  // The path of a safetensors file with an integer tensor for each pruned table, named as the
  // table is: [ids] for WithArrayRemap, or [pairs, 2] for WithHashRemap (see tbe/remap.h).
  std::string remaps = {};

  int threads = 0;  // 0: one for each usable core
  Progress progress = nullptr;

  // Replace a file at `output` even if it is no model, as with SaveOptions::force.
  bool force = false;
};

struct QuantizeFileOptions : ConvertOptions {
  QuantizeMethod method = QuantizeMethod::kMinMax;
};

enum class Producer : uint8_t {
  // Each 2-D U8 tensor holds the fused rows of embedding_bag_{byte,4bit,2bit}_prepack, and is a
  // table named by its key. The rows of int8 become kInt8F32. If they have 4 bytes more than the
  // given dim, they end in an fp16 scale and bias instead, and become kInt8.
  kPyTorch,
  // A quantized state dict, fused or split. Each `embedding_bags.NAME.weight` and
  // `embeddings.NAME.weight` is the table NAME; where two modules have the same NAME, their keys
  // without `.weight` are the names.
  kTorchRec,
};

struct ImportOptions : ConvertOptions {
  Producer from = Producer::kPyTorch;

  // Needed where padding leaves the dim open, and for kPyTorch's int8 rows that end in halves.
  // Elsewhere it is checked.
  ByTable<int> dim = {};
};

struct ConvertedTable {
  std::string name;
  TableLayout layout;  // with null pointers
  int64_t input_bytes = 0;
  QuantizationError error = {};  // none for an import
};

struct LeftOutTensor {
  std::string key;
  std::string reason;  // its type and shape, then the cause: "F32 [8], not 2-D"
  std::string cause;   // "not 2-D"
};

struct ConvertReport {
  std::vector<ConvertedTable> tables;
  std::vector<LeftOutTensor> left_out;
};

// Each 2-D F64, F32, F16 or BF16 tensor that has columns becomes a table, named by its key. F64 is
// rounded to F32 first. Refuses what QuantizeTable does. A selected matrix of narrower floats is
// refused too, and so is one of bytes if there is a `select`. Other tensors are left out.
absl::StatusOr<ConvertReport> QuantizeCheckpoint(const std::string& input,
                                                 const std::string& output,
                                                 const QuantizeFileOptions& options);

// Keeps every bit of the rows, and drops their padding. Refuses what CheckPackedRows does,
// which is the mark of a wrong format or producer.
absl::StatusOr<ConvertReport> ImportCheckpoint(const std::string& input, const std::string& output,
                                               const ImportOptions& options);

}  // namespace tbe
