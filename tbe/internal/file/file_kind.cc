// This file tells from a file's contents whether tbe wrote it.
#include "tbe/internal/file/file_kind.h"

#include <algorithm>
#include <filesystem>
#include <optional>
#include <system_error>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/strip.h"
#include "tbe/internal/file/model_format.h"
#include "tbe/internal/file/safetensors.h"
#include "tbe/status_macros.h"

namespace tbe {
namespace {

namespace fs = std::filesystem;

// Returns whether `tensor` is a matrix of floats that is named "output" or "output.N".
bool IsLookupOutput(const FileTensor& tensor) {
  absl::string_view name = tensor.name;
  const bool is_numbered = absl::ConsumePrefix(&name, "output.") && !name.empty() &&
                           std::all_of(name.begin(), name.end(), absl::ascii_isdigit);
  return (is_numbered || tensor.name == "output") && tensor.shape.size() == 2 &&
         (FloatTypeOf(tensor.dtype) || tensor.dtype == DtypeOf(FloatType::kF8));
}

std::optional<FileKind> KindOfContents(const Safetensors& file) {
  const std::vector<FileTensor>& tensors = file.tensors;
  if (!tensors.empty() && std::all_of(tensors.begin(), tensors.end(), IsLookupOutput)) {
    return FileKind::kLookupOutput;
  }
  // A model has no tensor of floats. A file that does has only copied a model's metadata.
  const auto is_floats = [](const FileTensor& tensor) { return FloatTypeOf(tensor.dtype); };
  if (file.metadata.count(kVersionKey) + file.metadata.count(kHeaderChecksumKey) != 0 &&
      std::none_of(tensors.begin(), tensors.end(), is_floats)) {
    return FileKind::kModel;
  }
  return std::nullopt;
}

// Recognizes a file that does not parse by its first bytes. A model has several of its metadata
// keys there, so damage to one of them does not hide it.
absl::StatusOr<std::optional<FileKind>> KindOfDamagedFile(const std::string& path) {
  constexpr absl::string_view kModelStart = R"({"__metadata__":{"tbe.crc32c)";
  TBE_ASSIGN_OR_RETURN(const auto file, InputFile::Open(path));
  std::string start(std::min(file->size(), kFileAlignment), '\0');
  TBE_RETURN_IF_ERROR(file->Read(0, static_cast<int64_t>(start.size()), start.data()));
  // A text file may well quote those keys. But it has neither the zero byte that ends the header's
  // length nor the brace that follows it.
  if (file->size() < kLengthBytes || (start[kLengthBytes - 1] != 0 && start[kLengthBytes] != '{')) {
    return std::nullopt;
  }
  const absl::string_view header = absl::string_view(start).substr(kLengthBytes);
  if (!header.empty() && absl::StartsWith(kModelStart, header)) return FileKind::kModel;
  for (const char* key : {kHeaderChecksumKey, kDescriptorPrefix, kVersionKey}) {
    if (absl::StrContains(header, absl::StrCat("\"", key))) return FileKind::kModel;
  }
  if (absl::StartsWith(header, R"({"output":)") || absl::StartsWith(header, R"({"output.0":)")) {
    return FileKind::kLookupOutput;
  }
  return std::nullopt;
}

const char* NameOf(FileKind kind) {
  return kind == FileKind::kModel ? "a tbe model" : "the output of a lookup";
}

}  // namespace

absl::Status CheckReplaceable(const std::string& path, FileKind kind) {
  // Anything but a regular file passes here, because OutputFile refuses it, with or without force.
  std::error_code ignored;
  if (!fs::is_regular_file(path, ignored) || fs::is_empty(path, ignored)) return absl::OkStatus();
  const absl::StatusOr<Safetensors> contents = Safetensors::Open(path);
  const absl::StatusOr<std::optional<FileKind>> found =
      contents.ok() ? KindOfContents(*contents) : KindOfDamagedFile(path);
  if (absl::IsNotFound(found.status()) || (found.ok() && *found == kind)) return absl::OkStatus();
  std::string what = absl::StrCat("is not ", NameOf(kind));
  if (!found.ok()) {
    what = absl::StrCat("may not be ", NameOf(kind), " (", found.status().message(), ")");
  } else if (found->has_value()) {
    what = absl::StrCat("is ", NameOf(**found), ", not ", NameOf(kind));
  } else if (contents.ok()) {
    what = absl::StrCat("is a checkpoint or another safetensors file, not ", NameOf(kind));
  }
  return absl::FailedPreconditionError(
      absl::StrCat(Quoted(path), " exists and ", what,
                   ", so it is not replaced. To replace it, set force (--force in the command)"));
}

absl::Status CheckNotAnInput(const std::string& output, const std::vector<std::string>& inputs) {
  for (const std::string& input : inputs) {
    std::error_code ignored;
    if (!fs::equivalent(output, input, ignored)) continue;
    return InvalidArgument("the output ", Quoted(output), " is the input ", Quoted(input),
                           ", which would be lost");
  }
  return absl::OkStatus();
}

}  // namespace tbe
