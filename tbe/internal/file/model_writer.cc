#include "tbe/internal/file/model_writer.h"

#include <algorithm>
#include <cstring>
#include <mutex>
#include <utility>

#include "absl/strings/str_cat.h"
#include "crc32c/crc32c.h"
#include "tbe/executor.h"
#include "tbe/internal/file/address.h"
#include "tbe/internal/file/file_kind.h"
#include "tbe/internal/file/json.h"
#include "tbe/internal/file/model_format.h"
#include "tbe/internal/file/output_file.h"
#include "tbe/internal/lookup/validate.h"
#include "tbe/internal/rows/write_lock.h"
#include "tbe/internal/util/exceptions.h"
#include "tbe/internal/util/parallel.h"
#include "tbe/row_source.h"
#include "tbe/status_macros.h"

namespace tbe {
namespace {

// Lent and imported rows may have anything there, and it must not reach the file.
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

absl::Status CheckSources(const std::vector<TableSource>& sorted) {
  if (sorted.empty() || sorted.size() > kMaxTables) {
    return InvalidArgument("a model has 1 to ", kMaxTables, " tables, not ", sorted.size());
  }
  for (size_t i = 0; i < sorted.size(); ++i) {
    const Table& table = sorted[i].table;
    TBE_RETURN_IF_ERROR(JsonString(table.name).status());
    TBE_RETURN_IF_ERROR(Within(CheckShape(table.layout), "table ", Quoted(table.name)));
    if (table.gpu) return InvalidArgument("table ", Quoted(table.name), " is in a GPU's memory");
    if (i > 0 && table.name == sorted[i - 1].table.name) {
      return InvalidArgument("two tables are named ", Quoted(table.name));
    }
  }
  return absl::OkStatus();
}

class ModelWriter {
 public:
  // `sources` must outlive the writer.
  ModelWriter(const std::vector<TableSource>& sources, absl::Span<const int> given_order) {
    if (!std::is_sorted(given_order.begin(), given_order.end())) {
      metadata_[kOrderKey] = EncodeOrder(given_order);
    }
    for (const TableSource& source : sources) {
      const Table& table = source.table;
      metadata_[kDescriptorPrefix + table.name] = EncodeDescriptor(table.layout);
      Place(RowsTensor(table.name, table.layout), {&source, false});
      if (table.layout.remap.kind != Remap::Kind::kNone) {
        Place(RemapTensor(table.name, table.layout.remap), {&source, true});
      }
    }
    checksums_.resize(chunks_.size());
  }

  absl::Status Write(const std::string& path, Executor& executor, const WriteOptions& options) {
    const auto check_replaceable = [&] {
      return options.force ? absl::OkStatus() : CheckReplaceable(path, FileKind::kModel);
    };
    TBE_RETURN_IF_ERROR(check_replaceable());
    // Checksums have a fixed width, so the header's size is known before they are.
    TBE_ASSIGN_OR_RETURN(std::string header, Header());
    const auto data_offset = static_cast<int64_t>(header.size());
    const absl::StatusOr<std::unique_ptr<OutputFile>> file = OutputFile::Create(path);
    TBE_RETURN_IF_ERROR(Within(file.status(), Quoted(path)));

    std::vector<std::vector<uint8_t>> buffers(kMaxFileWorkers);
    std::mutex progress_mutex;
    int64_t done = 0;
    const auto write_chunk = [&](int64_t number, int worker) {
      const Chunk& chunk = chunks_[number];
      std::vector<uint8_t>& buffer = buffers[worker];
      buffer.resize(chunk.bytes());
      TBE_RETURN_IF_ERROR(Produce(chunk, buffer.data()));
      checksums_[number] = crc32c::Crc32c(buffer.data(), buffer.size());
      const int64_t offset = data_offset + parts_[chunk.tensor].offset + chunk.offset();
      TBE_RETURN_IF_ERROR(
          Within((*file)->Write(offset, chunk.bytes(), buffer.data()), Quoted(path)));
      const std::lock_guard lock(progress_mutex);
      done += chunk.bytes();
      if (options.progress) options.progress(done, payload_bytes_);
      return absl::OkStatus();
    };
    TBE_RETURN_IF_ERROR(ForEachPiece(executor, static_cast<int64_t>(chunks_.size()), write_chunk));

    TBE_ASSIGN_OR_RETURN(header, Header());
    TBE_RETURN_IF_ERROR(Within((*file)->Write(0, data_offset, header.data()), Quoted(path)));
    TBE_RETURN_IF_ERROR(check_replaceable());  // another file may have come meanwhile
    return Within((*file)->Commit(), Quoted(path));
  }

 private:
  // Where a tensor comes from and goes.
  struct Part {
    const TableSource* source = nullptr;  // null for a filler
    bool is_remap = false;
    int64_t offset = 0;
  };

  void Place(TensorInfo tensor, Part part) {
    // Fillers are never written: some bytes always follow them, so they read as zeros.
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
    const Table& table = part.source->table;
    if (part.is_remap) {
      std::memcpy(out, static_cast<const uint8_t*>(table.layout.remap.data) + chunk.offset(),
                  chunk.bytes());
      return absl::OkStatus();
    }
    TBE_RETURN_IF_ERROR(
        Within(part.source->fill(chunk.first_row, chunk.rows, out), "table ", Quoted(table.name)));
    ZeroSpareBits(table.layout, chunk.rows, out);
    return absl::OkStatus();
  }

  Metadata metadata_ = {{kVersionKey, kVersion}};
  std::vector<TensorInfo> tensors_;
  std::vector<Part> parts_;  // one for each of `tensors_`
  std::vector<Chunk> chunks_;
  std::vector<uint32_t> checksums_;  // one for each of `chunks_`
  int64_t end_ = 0;
  int64_t payload_bytes_ = 0;
};

}  // namespace

absl::Status WriteModelFile(const std::string& path, std::vector<TableSource> sources,
                            const WriteOptions& options) {
  return CatchExceptions([&]() -> absl::Status {
    std::sort(sources.begin(), sources.end(), [](const TableSource& a, const TableSource& b) {
      return a.table.name < b.table.name;
    });
    TBE_RETURN_IF_ERROR(CheckSources(sources));
    TBE_ASSIGN_OR_RETURN(const auto pool, NewThreadPool(options.threads));
    return ModelWriter(sources, options.given_order).Write(path, *pool, options);
  });
}

absl::Status Model::Save(const std::string& path, const SaveOptions& options) const {
  if (IsAddress(path))
    return InvalidArgument("a model is saved to a file, and published to an address");
  return CatchExceptions([&] {
    const ReadLocks unchanging(tables());
    std::vector<TableSource> sources;
    for (const Table& table : tables()) {
      sources.push_back({table, [&table](int64_t first, int64_t count, uint8_t* out) {
                           return ReadRows(table, first, count, out);
                         }});
    }
    return WriteModelFile(path, std::move(sources), {0, nullptr, options.force, given_order()});
  });
}

}  // namespace tbe
