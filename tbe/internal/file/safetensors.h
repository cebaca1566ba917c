// Safetensors files: an 8-byte length, a JSON header of that length, then the tensors' bytes.
#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"
#include "absl/types/span.h"
#include "tbe/internal/file/input_file.h"
#include "tbe/memory.h"
#include "tbe/quant/format.h"

namespace tbe {

// The data of the files that we write starts at a multiple of this.
inline constexpr int64_t kFileAlignment = Allocator::kAlignment;

using Metadata = std::map<std::string, std::string>;

struct TensorInfo {
  std::string name;
  std::string dtype;  // "F32", "U8", "I64" and so on
  std::vector<int64_t> shape;
  int64_t bytes = 0;

  // "F32 [3, 4]", safe to print.
  std::string Describe() const;
};

// A tensor of an open file, which it keeps open. Any number of threads may read it at once.
struct FileTensor : TensorInfo {
  std::shared_ptr<const InputFile> file;
  int64_t offset = 0;  // in the file

  // `first` counts from the start of the tensor.
  absl::Status Read(int64_t first, int64_t count, void* to) const {
    return file->Read(offset + first, count, to);
  }

  // The whole tensor, in aligned memory wherever it lies in the file.
  absl::StatusOr<Buffer> ReadAll() const;
};

struct Safetensors {
  // Reads the header, and checks that the tensors have the sizes of their shapes and tile the
  // file. Says what a file is instead, if it is a pickle or the like. Messages name the file.
  static absl::StatusOr<Safetensors> Open(const std::string& path);

  const FileTensor* Find(absl::string_view name) const;

  std::vector<FileTensor> tensors;  // in byte order of their names
  Metadata metadata;
};

// All that precedes the data of `tensors`, which follow one another in this order.
absl::StatusOr<std::string> EncodeHeader(absl::Span<const TensorInfo> tensors,
                                         const Metadata& metadata);

struct MemoryTensor : TensorInfo {
  const void* data = nullptr;
};

// Replaces the file at `path` atomically.
absl::Status WriteSafetensors(const std::string& path, absl::Span<const MemoryTensor> tensors,
                              const Metadata& metadata = {});

const char* DtypeOf(FloatType type);
std::optional<FloatType> FloatTypeOf(absl::string_view dtype);

}  // namespace tbe
