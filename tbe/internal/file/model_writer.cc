// This file implements WriteModelFile and Model::Save.
#include "tbe/internal/file/model_writer.h"

#include <algorithm>
#include <cstring>
#include <mutex>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "crc32c/crc32c.h"
#include "tbe/executor.h"
#include "tbe/internal/file/address.h"
#include "tbe/internal/file/file_kind.h"
#include "tbe/internal/file/json.h"
#include "tbe/internal/file/model_format.h"
#include "tbe/internal/file/output_file.h"
#include "tbe/internal/rows/write_lock.h"
#include "tbe/internal/util/exceptions.h"
#include "tbe/internal/util/parallel.h"
#include "tbe/row_source.h"
#include "tbe/status_macros.h"

namespace tbe {
namespace {

// Clears the padding of each row, and the unused bits of its last byte. Borrowed and imported rows
// may hold anything there, which must not reach the file.
void ZeroSpareBits(const TableLayout& layout, int64_t rows, uint8_t* data) {
  const int row_bytes = layout.row_bytes();
  const int spare_bits = -(layout.dim * TraitsOf(layout.format).bits) & 7;
  if (spare_bits == 0 && layout.stride == row_bytes) return;
  for (int64_t i = 0; i < rows; ++i) {
    uint8_t* end = data + i * layout.stride + row_bytes;
    end[-1] &= 0xFF >> spare_bits;
    std::memset(end, 0, layout.stride - row_bytes);
  }
}

// A ModelWriter lays out the file of one model, and then writes its chunks on several threads. The
// header goes last, because it holds the chunks' checksums.
class ModelWriter {
 public:
  // `model` must outlive the writer. `features` is the encoding of its stored features.
  ModelWriter(const Model& model, const std::string& features) {
    metadata_[kVersionKey] = absl::StrCat(OldestFormatFor(model));
    if (!model.features().empty()) metadata_[kFeaturesKey] = features;
    for (const auto& [key, value] : model.metadata()) metadata_[kUserMetadataPrefix + key] = value;
    const absl::Span<const int> order = model.given_order();
    if (!std::is_sorted(order.begin(), order.end())) metadata_[kOrderKey] = EncodeOrder(order);
    for (const Table& table : model.tables()) {
      metadata_[kDescriptorPrefix + table.name] = EncodeDescriptor(table.layout);
      Place(RowsTensor(table.name, table.layout), {&table, false});
      if (table.layout.remap.kind != Remap::Kind::kNone) {
        Place(RemapTensor(table.name, table.layout.remap), {&table, true});
      }
    }
    checksums_.resize(chunks_.size());
  }

  absl::StatusOr<int64_t> FileBytes() const {
    TBE_ASSIGN_OR_RETURN(const std::string header, Header());
    return static_cast<int64_t>(header.size()) + end_;
  }

  absl::Status Write(const std::string& path, bool force, Executor& executor,
                     const Progress& progress) {
    const auto check_replaceable = [&] {
      return force ? absl::OkStatus() : CheckReplaceable(path, FileKind::kModel);
    };
    TBE_RETURN_IF_ERROR(check_replaceable());
    // Checksums have a fixed width, so the header's size is known before they are computed.
    TBE_ASSIGN_OR_RETURN(std::string header, Header());
    const auto data_offset = static_cast<int64_t>(header.size());
    TBE_ASSIGN_OR_RETURN(const auto file, Within(OutputFile::Create(path), Quoted(path)));

    std::vector<std::vector<uint8_t>> buffers(kMaxFileWorkers);
    std::mutex progress_mutex;
    int64_t done = 0;  // Guarded by progress_mutex.
    const auto write_chunk = [&](int64_t number, int worker) {
      const Chunk& chunk = chunks_[number];
      std::vector<uint8_t>& buffer = buffers[worker];
      buffer.resize(chunk.bytes());
      TBE_RETURN_IF_ERROR(Produce(chunk, buffer.data()));
      checksums_[number] = crc32c::Crc32c(buffer.data(), buffer.size());
      const int64_t offset = data_offset + parts_[chunk.tensor].offset + chunk.offset();
      TBE_RETURN_IF_ERROR(Within(file->Write(offset, chunk.bytes(), buffer.data()), Quoted(path)));
      const std::lock_guard lock(progress_mutex);
      done += chunk.bytes();
      if (progress) progress(done, payload_bytes_);
      return absl::OkStatus();
    };
    TBE_RETURN_IF_ERROR(ForEachPiece(executor, static_cast<int64_t>(chunks_.size()), write_chunk));

    TBE_ASSIGN_OR_RETURN(header, Header());
    TBE_RETURN_IF_ERROR(Within(file->Write(0, data_offset, header.data()), Quoted(path)));
    TBE_RETURN_IF_ERROR(check_replaceable());  // Another file may have appeared meanwhile.
    return Within(file->Commit(), Quoted(path));
  }

 private:
  // A Part says which table a tensor comes from, and where it begins in the file's data.
  struct Part {
    const Table* table = nullptr;  // This is null for a filler.
    bool is_remap = false;
    int64_t offset = 0;
  };

  // Appends `tensor` to the layout, after a filler if it needs one to be aligned.
  void Place(TensorInfo tensor, Part part) {
    // A filler is never written. Some bytes always follow it, so it is a hole that reads as zeros.
    if (const int64_t gap = -end_ & (kFileAlignment - 1); gap != 0 && tensor.bytes != 0) {
      tensors_.push_back({absl::StrCat(kFillerPrefix, tensors_.size()), "U8", {gap}, gap});
      parts_.emplace_back();
      end_ += gap;
    }
    AppendChunks(static_cast<int>(tensors_.size()), tensor, chunks_);
    part.offset = end_;
    end_ += tensor.bytes;
    payload_bytes_ += tensor.bytes;
    metadata_[kChecksumsPrefix + tensor.name] = "";
    tensors_.push_back(std::move(tensor));
    parts_.push_back(part);
  }

  absl::StatusOr<std::string> Header() const {
    Metadata metadata = metadata_;
    for (size_t i = 0; i < chunks_.size(); ++i) {
      metadata[kChecksumsPrefix + tensors_[chunks_[i].tensor].name] +=
          EncodeChecksum(checksums_[i]);
    }
    const std::string checksum = HeaderChecksum(tensors_, metadata);
    metadata[kHeaderChecksumKey] = checksum;
    return EncodeHeader(tensors_, metadata);
  }

  absl::Status Produce(const Chunk& chunk, uint8_t* out) const {
    const Part& part = parts_[chunk.tensor];
    const Table& table = *part.table;
    if (part.is_remap) {
      std::memcpy(out, static_cast<const uint8_t*>(table.layout.remap.data) + chunk.offset(),
                  chunk.bytes());
      return absl::OkStatus();
    }
    TBE_RETURN_IF_ERROR(
        Within(ReadRows(table, chunk.first_row, chunk.rows, out), "table ", Quoted(table.name)));
    ZeroSpareBits(table.layout, chunk.rows, out);
    return absl::OkStatus();
  }

  Metadata metadata_;
  std::vector<TensorInfo> tensors_;
  std::vector<Part> parts_;  // There is one for each of `tensors_`.
  std::vector<Chunk> chunks_;
  std::vector<uint32_t> checksums_;  // There is one for each of `chunks_`.
  int64_t end_ = 0;
  int64_t payload_bytes_ = 0;
};

}  // namespace

absl::Status WriteModelFile(const Model& model, const std::string& path, bool force, int threads,
                            const Progress& progress) {
  for (const Table& table : model.tables()) {
    TBE_RETURN_IF_ERROR(JsonString(table.name).status());
    if (table.gpu) return InvalidArgument("table ", Quoted(table.name), " is in a GPU's memory");
  }
  TBE_ASSIGN_OR_RETURN(const std::string features, EncodeFeatures(model.features()));
  TBE_ASSIGN_OR_RETURN(const auto pool, NewThreadPool(threads));
  return ModelWriter(model, features).Write(path, force, *pool, progress);
}

absl::StatusOr<int64_t> ModelFileBytes(const Model& model) {
  TBE_ASSIGN_OR_RETURN(const std::string features, EncodeFeatures(model.features()));
  return ModelWriter(model, features).FileBytes();
}

absl::Status Model::Save(const std::string& path, const SaveOptions& options) const {
  if (IsAddress(path))
    return InvalidArgument("a model is saved to a file, and published to an address");
  return CatchExceptions([&] {
    TBE_ASSIGN_OR_RETURN(Model saved, options.features ? WithFeatures(*options.features) : *this);
    if (options.metadata) {
      TBE_ASSIGN_OR_RETURN(saved, saved.WithMetadata(*options.metadata));
    }
    const ReadLocks unchanging(tables());
    return WriteModelFile(saved, path, options.force);
  });
}

}  // namespace tbe
