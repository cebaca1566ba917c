// This file implements Model::Load, which reads, maps or streams a model file and verifies its
// checksums.
#include <algorithm>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/strip.h"
#include "tbe/executor.h"
#include "tbe/internal/file/address.h"
#include "tbe/internal/file/model_format.h"
#include "tbe/internal/file/safetensors.h"
#include "tbe/internal/file/stored_part.h"
#include "tbe/internal/lookup/validate.h"
#include "tbe/internal/rows/host_allocation.h"
#include "tbe/internal/rows/write_lock.h"
#include "tbe/internal/util/exceptions.h"
#include "tbe/internal/util/parallel.h"
#include "tbe/model.h"
#include "tbe/status_macros.h"

namespace tbe {
namespace {

absl::string_view ValueOf(const Metadata& metadata, const std::string& key) {
  const auto found = metadata.find(key);
  return found == metadata.end() ? absl::string_view() : found->second;
}

absl::Status CheckHeader(const Safetensors& file) {
  const absl::string_view version = ValueOf(file.metadata, kVersionKey);
  if (version.empty()) {
    return InvalidArgument("it is a safetensors file, but no tbe model: its metadata has no ",
                           kVersionKey, ". `tbe quantize` or `tbe import` makes a model of it");
  }
  if (int format = 0; !absl::SimpleAtoi(version, &format) || format < 1 || format > kNewestFormat) {
    return absl::UnimplementedError(absl::StrCat("its format version is ", Quoted(version),
                                                 ", but this tbe reads versions 1 to ",
                                                 kNewestFormat));
  }
  if (ValueOf(file.metadata, kHeaderChecksumKey) !=
      HeaderChecksum({file.tensors.begin(), file.tensors.end()}, file.metadata)) {
    return absl::DataLossError("it is damaged: its header does not match its checksum");
  }
  return absl::OkStatus();
}

// A ModelReader makes a Model from one open file. Its arguments must outlive it.
class ModelReader {
 public:
  ModelReader(const std::string& path, const Safetensors& file, const LoadOptions& options)
      : path_(path), file_(file), options_(options) {}

  absl::StatusOr<Model> Read() && {
    TBE_RETURN_IF_ERROR(CheckHeader(file_));
    Metadata metadata;
    for (const auto& [key, value] : file_.metadata) {
      absl::string_view name = key;
      if (absl::ConsumePrefix(&name, kUserMetadataPrefix)) {
        metadata.emplace(name, value);
      } else if (absl::ConsumePrefix(&name, kDescriptorPrefix)) {
        TBE_RETURN_IF_ERROR(Within(AddTable(name, value), "table ", Quoted(name)));
      }
    }
    if (tables_.empty()) return InvalidArgument("it has no tables");
    TBE_RETURN_IF_ERROR(options_.map ? MapParts() : AllocateParts());
    // The model is made before its rows are read, so that bad features are refused quickly.
    TBE_ASSIGN_OR_RETURN(Model model, TakeTables());
    if (const auto features = file_.metadata.find(kFeaturesKey); features != file_.metadata.end()) {
      TBE_ASSIGN_OR_RETURN(model, WithEncodedFeatures(model, features->second));
    }
    TBE_ASSIGN_OR_RETURN(model, model.WithMetadata(std::move(metadata)));
    if (options_.verify) TBE_RETURN_IF_ERROR(CheckFillers());
    if (options_.verify || !options_.map) TBE_RETURN_IF_ERROR(ReadChunks());
    return model;
  }

 private:
  // A Part is a StoredPart that is read or mapped during the load, and not streamed later.
  struct Part : StoredPart {
    size_t table;                    // This is an index into `tables_`.
    uint8_t* destination = nullptr;  // This is null if the file is mapped.
  };

  absl::StatusOr<const FileTensor*> Find(const std::string& name, size_t rank) const {
    const FileTensor* tensor = file_.Find(name);
    if (tensor != nullptr && tensor->shape.size() == rank) return tensor;
    return InvalidArgument("there is no tensor ", Quoted(name), " of rank ", rank);
  }

  absl::Status AddTable(absl::string_view name, absl::string_view descriptor) {
    TBE_ASSIGN_OR_RETURN(TableLayout layout, DecodeDescriptor(descriptor));
    TBE_ASSIGN_OR_RETURN(const FileTensor* rows, Find(absl::StrCat(kRowsPrefix, name), 2));
    layout.rows = rows->shape[0];
    layout.stride = static_cast<int32_t>(std::min<int64_t>(rows->shape[1], INT32_MAX));
    const FileTensor* remap = nullptr;
    if (layout.remap.kind != Remap::Kind::kNone) {
      const TensorInfo empty = RemapTensor(name, layout.remap);
      TBE_ASSIGN_OR_RETURN(remap, Find(empty.name, empty.shape.size()));
      layout.remap.size = remap->shape[0];
    }
    TBE_RETURN_IF_ERROR(CheckShape(layout));
    tables_.push_back({std::string(name), layout});
    TBE_RETURN_IF_ERROR(AddPart(*rows, RowsTensor(name, layout), false));
    if (remap == nullptr) return absl::OkStatus();
    return AddPart(*remap, RemapTensor(name, layout.remap), true);
  }

  absl::Status AddPart(const FileTensor& tensor, const TensorInfo& expected, bool is_remap) {
    if (tensor.dtype != expected.dtype || tensor.shape != expected.shape) {
      return InvalidArgument(Quoted(tensor.name), " is ", tensor.Describe(), ", not ",
                             expected.Describe());
    }
    StoredPart part = {tables_.back().name, is_remap, tensor,
                       std::string(ValueOf(file_.metadata, kChecksumsPrefix + tensor.name)),
                       options_.verify};
    const size_t first_chunk = chunks_.size();
    AppendChunks(static_cast<int>(parts_.size()), tensor, chunks_);
    if (part.checksums.size() != (chunks_.size() - first_chunk) * kChecksumDigits) {
      return InvalidArgument(Quoted(tensor.name), " has the wrong number of checksums");
    }
    if (is_remap || !options_.stream) {
      parts_.push_back({std::move(part), tables_.size() - 1});
      return absl::OkStatus();
    }
    chunks_.resize(first_chunk);
    tables_.back().read =
        FileRows{std::make_shared<const StoredPart>(std::move(part)), Quoted(path_)};
    return absl::OkStatus();
  }

  void SetData(const Part& part, const uint8_t* data, std::shared_ptr<const void> owner) {
    Table& table = tables_[part.table];
    table.owner = JoinOwners(std::move(table.owner), std::move(owner));
    if (part.is_remap) {
      table.layout.remap.data = data;
    } else {
      table.layout.data = data;
    }
  }

  absl::Status MapParts() {
    TBE_ASSIGN_OR_RETURN(const auto mapping, parts_.front().tensor.file->Map());
    for (const Part& part : parts_) {
      SetData(part, mapping.get() + part.tensor.offset, mapping);
      if (!part.is_remap || part.tensor.offset % alignof(RemapSlot) == 0) continue;
      // A remap must be aligned. This one is not, because another tool has saved the file again.
      TBE_ASSIGN_OR_RETURN(const Buffer copy, part.tensor.ReadAll());
      SetData(part, copy.data(), copy.owner());
    }
    return absl::OkStatus();
  }

  absl::Status AllocateParts() {
    std::vector<int64_t> sizes;
    sizes.reserve(parts_.size());
    for (const Part& part : parts_) sizes.push_back(part.tensor.bytes);
    TBE_ASSIGN_OR_RETURN(const auto memory, AllocateToFill(sizes, options_.allocator));
    for (size_t i = 0; i < parts_.size(); ++i) {
      Part& part = parts_[i];
      part.destination = memory[i].data;
      SetData(part, part.destination, memory[i].owner);
      if (!part.is_remap) tables_[part.table].internal.write_lock = std::make_shared<WriteLock>();
    }
    return absl::OkStatus();
  }

  // Moves `tables_` into a model, in the order in which they were given.
  absl::StatusOr<Model> TakeTables() {
    const auto stored_order = file_.metadata.find(kOrderKey);
    if (stored_order == file_.metadata.end()) return Model::FromTables(std::move(tables_));
    TBE_ASSIGN_OR_RETURN(const std::vector<int> order,
                         DecodeOrder(stored_order->second, tables_.size()));
    std::vector<Table> as_given;
    as_given.reserve(order.size());
    for (const int index : order) as_given.push_back(std::move(tables_[index]));
    return Model::FromTables(std::move(as_given));
  }

  absl::Status CheckFillers() const {
    for (const FileTensor& tensor : file_.tensors) {
      if (!absl::StartsWith(tensor.name, kFillerPrefix)) continue;
      std::string bytes(std::min(tensor.bytes, kFileAlignment), '\0');
      TBE_RETURN_IF_ERROR(tensor.Read(0, static_cast<int64_t>(bytes.size()), bytes.data()));
      if (bytes.find_first_not_of('\0') != std::string::npos) {
        return absl::DataLossError("it is damaged: the filler between two tables is not zero");
      }
    }
    return absl::OkStatus();
  }

  // Reads and verifies all the chunks. A mapped file is verified by reading it too, because
  // touching the mapping of a file that has been cut short raises SIGBUS.
  absl::Status ReadChunks() const {
    const auto count = static_cast<int64_t>(chunks_.size());
    TBE_ASSIGN_OR_RETURN(const auto pool, NewThreadPool(options_.threads));
    std::vector<std::vector<uint8_t>> buffers(kMaxFileWorkers);
    return ForEachPiece(*pool, count, [&](int64_t number, int worker) {
      const Chunk& chunk = chunks_[number];
      const Part& part = parts_[chunk.tensor];
      if (options_.map) buffers[worker].resize(chunk.bytes());
      uint8_t* to = options_.map ? buffers[worker].data() : part.destination + chunk.offset();
      return part.Read(chunk.first_row, chunk.rows, to);
    });
  }

  const std::string& path_;
  const Safetensors& file_;
  const LoadOptions& options_;
  std::vector<Table> tables_;  // These are in byte order of their names.
  std::vector<Part> parts_;
  std::vector<Chunk> chunks_;
};

}  // namespace

bool IsAddress(absl::string_view path) {
  const size_t end = path.find("://");
  return end != 0 && end != absl::string_view::npos &&
         std::all_of(path.begin(), path.begin() + end, absl::ascii_isalpha);
}

absl::StatusOr<Model> Model::Load(const std::string& path, const LoadOptions& options) {
  if (IsAddress(path)) return OpenAddress(path, options);
  if (options.map && options.stream)
    return InvalidArgument("a file is mapped or streamed, not both");
  TBE_ASSIGN_OR_RETURN(const Safetensors file, Safetensors::Open(path));
  return Within(CatchExceptions([&] { return ModelReader(path, file, options).Read(); }),
                Quoted(path));
}

}  // namespace tbe
