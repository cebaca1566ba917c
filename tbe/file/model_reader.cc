// Model::Load.
#include <algorithm>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/strip.h"
#include "crc32c/crc32c.h"
#include "tbe/executor.h"
#include "tbe/file/model_format.h"
#include "tbe/file/safetensors.h"
#include "tbe/file/work.h"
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
  if (version != kVersion) {
    return absl::UnimplementedError(absl::StrCat("its format version is ", Quoted(version),
                                                 ", but this tbe reads version ", kVersion));
  }
  if (ValueOf(file.metadata, kHeaderChecksumKey) !=
      HeaderChecksum({file.tensors.begin(), file.tensors.end()}, file.metadata)) {
    return absl::DataLossError("it is damaged: its header does not match its checksum");
  }
  return absl::OkStatus();
}

class ModelReader {
 public:
  ModelReader(const Safetensors& file, const LoadOptions& options)
      : file_(file), options_(options) {}

  absl::StatusOr<Model> Read() && {
    TBE_RETURN_IF_ERROR(CheckHeader(file_));
    for (const auto& [key, descriptor] : file_.metadata) {
      absl::string_view name = key;
      if (!absl::ConsumePrefix(&name, kDescriptorPrefix)) continue;
      TBE_RETURN_IF_ERROR(Within(AddTable(name, descriptor), "table ", Quoted(name)));
    }
    if (tables_.empty()) return InvalidArgument("it has no tables");
    TBE_RETURN_IF_ERROR(options_.map ? MapParts() : AllocateParts());
    if (options_.verify) TBE_RETURN_IF_ERROR(CheckFillers());
    if (options_.verify || !options_.map) TBE_RETURN_IF_ERROR(ReadChunks());
    return Model::FromTables(std::move(tables_));
  }

 private:
  // A table's rows, or its remap.
  struct Part {
    size_t table;
    bool is_remap;
    const FileTensor* tensor;
    absl::string_view checksums;
    size_t first_chunk;
    uint8_t* destination = nullptr;  // null if the file is mapped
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
    TBE_RETURN_IF_ERROR(AddPart(*rows, RowsTensor(name, layout), false));
    if (remap != nullptr)
      TBE_RETURN_IF_ERROR(AddPart(*remap, RemapTensor(name, layout.remap), true));
    tables_.push_back({std::string(name), layout});
    return absl::OkStatus();
  }

  absl::Status AddPart(const FileTensor& tensor, const TensorInfo& expected, bool is_remap) {
    if (tensor.dtype != expected.dtype || tensor.shape != expected.shape) {
      return InvalidArgument(Quoted(tensor.name), " is ", tensor.Describe(), ", not ",
                             expected.Describe());
    }
    const Part part = {tables_.size(), is_remap, &tensor,
                       ValueOf(file_.metadata, kChecksumsPrefix + tensor.name), chunks_.size()};
    AppendChunks(static_cast<int>(parts_.size()), tensor, chunks_);
    if (part.checksums.size() != (chunks_.size() - part.first_chunk) * kChecksumDigits) {
      return InvalidArgument(Quoted(tensor.name), " has the wrong number of checksums");
    }
    parts_.push_back(part);
    return absl::OkStatus();
  }

  void Point(const Part& part, const uint8_t* data, std::shared_ptr<const void> owner) {
    Table& table = tables_[part.table];
    table.owner = std::move(owner);
    if (part.is_remap) {
      table.layout.remap.data = data;
    } else {
      table.layout.data = data;
    }
  }

  absl::Status MapParts() {
    TBE_ASSIGN_OR_RETURN(const auto mapping, parts_.front().tensor->file->Map());
    for (const Part& part : parts_) {
      Point(part, mapping.get() + part.tensor->offset, mapping);
      if (!part.is_remap || part.tensor->offset % alignof(RemapSlot) == 0) continue;
      // Another tool has saved the file again, and kept no alignment.
      TBE_ASSIGN_OR_RETURN(const Buffer copy, part.tensor->ReadAll());
      Point(part, copy.data(),
            std::make_shared<std::pair<std::shared_ptr<const void>, Buffer>>(mapping, copy));
    }
    return absl::OkStatus();
  }

  // One block for all, so that small tables share huge pages.
  absl::Status AllocateParts() {
    const auto room = [](const Part& part) {
      return (part.tensor->bytes + kFileAlignment - 1) / kFileAlignment * kFileAlignment;
    };
    int64_t bytes = 0;
    for (const Part& part : parts_) bytes += room(part);
    TBE_ASSIGN_OR_RETURN(const Buffer block, Buffer::Allocate(bytes, options_.allocator));
    uint8_t* next = block.data();
    for (Part& part : parts_) {
      part.destination = next;
      Point(part, next, block.owner());
      next += room(part);
    }
    return absl::OkStatus();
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

  // A mapped file is verified by reading it too: touching the mapping could raise SIGBUS.
  absl::Status ReadChunks() const {
    const auto count = static_cast<int64_t>(chunks_.size());
    TBE_ASSIGN_OR_RETURN(const auto pool, NewThreadPool(options_.threads));
    std::vector<std::vector<uint8_t>> buffers(kMaxFileWorkers);
    return ForEachPiece(*pool, count, [&](int64_t number, int worker) {
      const Chunk& chunk = chunks_[number];
      const Part& part = parts_[chunk.tensor];
      if (options_.map) buffers[worker].resize(chunk.bytes());
      uint8_t* to = options_.map ? buffers[worker].data() : part.destination + chunk.offset();
      TBE_RETURN_IF_ERROR(part.tensor->Read(chunk.offset(), chunk.bytes(), to));
      const absl::string_view expected =
          part.checksums.substr((number - part.first_chunk) * kChecksumDigits, kChecksumDigits);
      if (!options_.verify || EncodeChecksum(crc32c::Crc32c(to, chunk.bytes())) == expected) {
        return absl::OkStatus();
      }
      return absl::DataLossError(
          absl::StrCat("it is damaged: ", part.is_remap ? "remap entries " : "rows ",
                       chunk.first_row, " to ", chunk.first_row + chunk.rows - 1, " of table ",
                       Quoted(tables_[part.table].name), " do not match their checksum"));
    });
  }

  const Safetensors& file_;
  const LoadOptions& options_;
  std::vector<Table> tables_;
  std::vector<Part> parts_;
  std::vector<Chunk> chunks_;
};

}  // namespace

absl::StatusOr<Model> Model::Load(const std::string& path, const LoadOptions& options) {
  TBE_ASSIGN_OR_RETURN(const Safetensors file, Safetensors::Open(path));
  absl::StatusOr<Model> model = CatchExceptions([&] { return ModelReader(file, options).Read(); });
  if (!model.ok()) return Within(model.status(), Quoted(path));
  return model;
}

}  // namespace tbe
