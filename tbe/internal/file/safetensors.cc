#include "tbe/internal/file/safetensors.h"

#include <algorithm>
#include <cstring>
#include <tuple>
#include <utility>

#include "absl/strings/escaping.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "tbe/internal/file/foreign_file.h"
#include "tbe/internal/file/json.h"
#include "tbe/internal/file/output_file.h"
#include "tbe/internal/util/exceptions.h"
#include "tbe/status_macros.h"

namespace tbe {
namespace {

constexpr absl::string_view kMetadataKey = "__metadata__";

// Returns the size of one element. It returns nothing for a type that is newer than this list, so
// that a file with such a tensor can still be opened.
std::optional<int> BytesOf(absl::string_view dtype) {
  constexpr std::pair<absl::string_view, int> kSizes[] = {
      {"BOOL", 1}, {"U8", 1},  {"I8", 1},  {"F8_E4M3", 1}, {"F8_E5M2", 1},
      {"U16", 2},  {"I16", 2}, {"F16", 2}, {"BF16", 2},    {"U32", 4},
      {"I32", 4},  {"F32", 4}, {"U64", 8}, {"I64", 8},     {"F64", 8}};
  for (const auto& [name, bytes] : kSizes) {
    if (name == dtype) return bytes;
  }
  return std::nullopt;
}

absl::StatusOr<std::string> ReadHeader(const std::string& path, const InputFile& file) {
  std::string start(std::min<int64_t>(file.size(), kForeignStartBytes), '\0');
  TBE_RETURN_IF_ERROR(file.Read(0, static_cast<int64_t>(start.size()), start.data()));
  if (file.size() <= kLengthBytes) {
    return InvalidArgument("it has ", file.size(), " bytes, too few for a safetensors file");
  }
  uint64_t length = 0;
  std::memcpy(&length, start.data(), kLengthBytes);
  const bool opens_object = start[kLengthBytes] == '{';
  const bool fits = length <= static_cast<uint64_t>(file.size() - kLengthBytes);
  if (!opens_object && (!fits || length > kMaxJsonBytes)) return ExplainForeignFile(path, start);
  if (length > kMaxJsonBytes) {
    return InvalidArgument("its header of ", length, " bytes is past the limit of ", kMaxJsonBytes);
  }
  if (!fits) return absl::DataLossError("it is cut short, within its header");
  std::string header(length, '\0');
  TBE_RETURN_IF_ERROR(file.Read(kLengthBytes, static_cast<int64_t>(length), header.data()));
  return header;
}

// Parses one entry of the header. The offset of the result still counts from the start of the data.
absl::StatusOr<FileTensor> ParseTensor(const Json& entry) {
  FileTensor tensor;
  tensor.name = entry.key;
  const Json* dtype = entry.Find("dtype", Json::Kind::kString);
  if (dtype == nullptr) return InvalidArgument("it has no dtype");
  tensor.dtype = dtype->text;
  TBE_ASSIGN_OR_RETURN(tensor.shape, entry.Counts("shape"));
  TBE_ASSIGN_OR_RETURN(const std::vector<int64_t> span, entry.Counts("data_offsets"));
  if (span.size() != 2 || span[0] > span[1]) {
    return InvalidArgument("its data_offsets are not a begin and an end");
  }
  tensor.offset = span[0];
  tensor.bytes = span[1] - span[0];
  if (BytesOf(tensor.dtype) && tensor.BytesOfShape() != tensor.bytes) {
    return InvalidArgument("its ", tensor.bytes, " bytes do not make ", tensor.Describe());
  }
  return tensor;
}

absl::StatusOr<Metadata> ParseMetadata(const Json& entry) {
  Metadata metadata;
  bool valid = entry.kind == Json::Kind::kObject || entry.kind == Json::Kind::kNull;
  for (const Json& member : entry.children) {
    valid = valid && member.kind == Json::Kind::kString;
    metadata[member.key] = member.text;
  }
  if (!valid) return InvalidArgument("its ", kMetadataKey, " is not a map of strings");
  return metadata;
}

// Checks that the tensors cover the file's data exactly, without gaps or overlaps.
absl::Status CheckTiling(const std::vector<FileTensor>& tensors, int64_t data_bytes) {
  std::vector<const FileTensor*> in_order;
  in_order.reserve(tensors.size());
  for (const FileTensor& tensor : tensors) in_order.push_back(&tensor);
  std::sort(in_order.begin(), in_order.end(), [](const FileTensor* a, const FileTensor* b) {
    return std::tie(a->offset, a->bytes) < std::tie(b->offset, b->bytes);
  });
  int64_t end = 0;
  for (const FileTensor* tensor : in_order) {
    if (tensor->offset != end) {
      return InvalidArgument("tensor ", Quoted(tensor->name),
                             tensor->offset < end ? " overlaps another" : " follows a gap");
    }
    end += tensor->bytes;
  }
  if (end > data_bytes) {
    return absl::DataLossError(absl::StrCat("it is cut short: its tensors need ", end,
                                            " bytes, but there are ", data_bytes));
  }
  if (end < data_bytes) return InvalidArgument(data_bytes - end, " bytes follow its last tensor");
  return absl::OkStatus();
}

absl::StatusOr<Safetensors> Parse(const std::string& path) {
  TBE_ASSIGN_OR_RETURN(const auto file, InputFile::Open(path));
  TBE_ASSIGN_OR_RETURN(const std::string header, ReadHeader(path, *file));
  TBE_ASSIGN_OR_RETURN(const Json root, Within(ParseJson(header), "its header"));
  if (root.kind != Json::Kind::kObject) return InvalidArgument("its header is no JSON object");
  Safetensors contents;
  for (const Json& entry : root.children) {
    if (entry.key == kMetadataKey) {
      TBE_ASSIGN_OR_RETURN(contents.metadata, ParseMetadata(entry));
      continue;
    }
    TBE_ASSIGN_OR_RETURN(contents.tensors.emplace_back(),
                         Within(ParseTensor(entry), "tensor ", Quoted(entry.key)));
  }
  const int64_t data_offset = kLengthBytes + static_cast<int64_t>(header.size());
  TBE_RETURN_IF_ERROR(CheckTiling(contents.tensors, file->size() - data_offset));
  for (FileTensor& tensor : contents.tensors) {
    tensor.file = file;
    tensor.offset += data_offset;
  }
  return contents;
}

}  // namespace

std::string TensorInfo::Describe() const {
  return absl::StrCat(absl::CEscape(dtype), " [", absl::StrJoin(shape, ", "), "]");
}

std::optional<int64_t> TensorInfo::BytesOfShape() const {
  int64_t product = BytesOf(dtype).value_or(0);
  if (product == 0) return std::nullopt;
  for (const int64_t size : shape) {
    if (size < 0 || __builtin_mul_overflow(product, size, &product)) return std::nullopt;
  }
  return product;
}

absl::StatusOr<Buffer> FileTensor::ReadAll() const {
  TBE_ASSIGN_OR_RETURN(Buffer buffer, Buffer::Allocate(bytes));
  TBE_RETURN_IF_ERROR(Read(0, bytes, buffer.data()));
  TBE_RETURN_IF_ERROR(file->CheckUnchanged());
  return buffer;
}

bool FileTensor::HoldsIntegers() const {
  return bytes == 0 || (BytesOf(dtype) && (dtype[0] == 'I' || dtype[0] == 'U'));
}

absl::StatusOr<Integers> FileTensor::ReadIntegers(bool has_keys) const {
  TBE_ASSIGN_OR_RETURN(const Buffer stored, ReadAll());
  const int width = BytesOf(dtype).value_or(1);
  const int64_t count = bytes / width;
  if (dtype == "I32") {
    return Integers{stored, {reinterpret_cast<const int32_t*>(stored.data()), count}};
  }
  if (count == 0 || dtype == "I64") {
    return Integers{stored, {reinterpret_cast<const int64_t*>(stored.data()), count}};
  }
  TBE_ASSIGN_OR_RETURN(const Buffer widened, Buffer::Allocate(count * int64_t{sizeof(int64_t)}));
  auto* values = reinterpret_cast<int64_t*>(widened.data());
  const bool is_signed = dtype[0] == 'I';
  for (int64_t i = 0; i < count; ++i) {
    const uint8_t* element = stored.data() + i * width;
    // The element's little-endian bytes go over the low end of a value that has its sign.
    values[i] = is_signed && element[width - 1] >= 0x80 ? -1 : 0;
    std::memcpy(&values[i], element, width);
    // No key may be 2^64 - 1, because that has the bits of -1, the id of a pruned row.
    const uint64_t limit = has_keys ? UINT64_MAX - 1 : INT64_MAX;
    if (is_signed || static_cast<uint64_t>(values[i]) <= limit) continue;
    return absl::OutOfRangeError(absl::StrCat("element ", i, " of ", Quoted(name), " is ",
                                              static_cast<uint64_t>(values[i]),
                                              ", which is past the limit of ", limit));
  }
  return Integers{widened, {values, count}};
}

absl::StatusOr<Safetensors> Safetensors::Open(const std::string& path) {
  return Within(CatchExceptions([&] { return Parse(path); }), Quoted(path));
}

const FileTensor* Safetensors::Find(absl::string_view name) const {
  const auto found = std::lower_bound(
      tensors.begin(), tensors.end(), name,
      [](const FileTensor& tensor, absl::string_view key) { return tensor.name < key; });
  return found != tensors.end() && found->name == name ? &*found : nullptr;
}

absl::StatusOr<std::string> EncodeHeader(absl::Span<const TensorInfo> tensors,
                                         const Metadata& metadata) {
  std::vector<std::string> entries;
  for (const auto& [key, value] : metadata) {
    TBE_ASSIGN_OR_RETURN(const std::string json_key, JsonString(key));
    TBE_ASSIGN_OR_RETURN(const std::string json_value, JsonString(value));
    entries.push_back(absl::StrCat(json_key, ":", json_value));
  }
  if (!entries.empty()) {
    entries = {absl::StrCat("\"", kMetadataKey, "\":{", absl::StrJoin(entries, ","), "}")};
  }
  int64_t offset = 0;
  for (const TensorInfo& tensor : tensors) {
    if (tensor.name == kMetadataKey)
      return InvalidArgument("no tensor may be named ", kMetadataKey);
    TBE_ASSIGN_OR_RETURN(const std::string name, JsonString(tensor.name));
    TBE_ASSIGN_OR_RETURN(const std::string dtype, JsonString(tensor.dtype));
    entries.push_back(absl::StrCat(name, R"(:{"dtype":)", dtype, R"(,"shape":[)",
                                   absl::StrJoin(tensor.shape, ","), R"(],"data_offsets":[)",
                                   offset, ",", offset + tensor.bytes, "]}"));
    offset += tensor.bytes;
  }
  std::string header =
      absl::StrCat(std::string(kLengthBytes, '\0'), "{", absl::StrJoin(entries, ","), "}");
  header.append(-header.size() % kFileAlignment, ' ');
  const uint64_t length = header.size() - kLengthBytes;
  if (length > kMaxJsonBytes) {
    return InvalidArgument("a header of ", length, " bytes is past the limit of ", kMaxJsonBytes);
  }
  std::memcpy(header.data(), &length, kLengthBytes);
  return header;
}

absl::Status WriteSafetensors(const std::string& path, absl::Span<const MemoryTensor> tensors,
                              const Metadata& metadata) {
  const auto write = [&] {
    const std::vector<TensorInfo> infos(tensors.begin(), tensors.end());
    TBE_ASSIGN_OR_RETURN(const std::string header, EncodeHeader(infos, metadata));
    TBE_ASSIGN_OR_RETURN(const auto file, OutputFile::Create(path));
    auto offset = static_cast<int64_t>(header.size());
    TBE_RETURN_IF_ERROR(file->Write(0, offset, header.data()));
    for (const MemoryTensor& tensor : tensors) {
      TBE_RETURN_IF_ERROR(file->Write(offset, tensor.bytes, tensor.data));
      offset += tensor.bytes;
    }
    return file->Commit();
  };
  return Within(write(), Quoted(path));
}

const char* DtypeOf(FloatType type) {
  switch (type) {
    case FloatType::kF32:
      return "F32";
    case FloatType::kF16:
      return "F16";
    case FloatType::kBf16:
      return "BF16";
    case FloatType::kF8:
      return "F8_E4M3";
  }
  return "unknown";
}

std::optional<FloatType> FloatTypeOf(absl::string_view dtype) {
  for (const FloatType type : kQuantizableTypes) {
    if (dtype == DtypeOf(type)) return type;
  }
  return std::nullopt;
}

}  // namespace tbe
