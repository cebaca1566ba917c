// This file recognizes other checkpoint formats by their first bytes, and composes the Python that
// converts each of them.
#include "tbe/internal/file/foreign_file.h"

#include <cstdint>
#include <cstring>
#include <filesystem>

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "tbe/status_macros.h"

namespace tbe {
namespace {

namespace fs = std::filesystem;

constexpr absl::string_view kZipMagic = "PK\x03\x04";

// Returns Python that converts a file from torch.save. TorchRec wraps its int4 and int2 tables in
// classes, which must be allowed and then unwrapped. Each tensor is copied, because safetensors
// takes none that is strided or shares its memory.
std::string PickleConverter(const std::string& path) {
  return absl::StrCat(
      "import pydoc, torch, safetensors.torch; "
      "torch.serialization.add_safe_globals([c for n in '24' if "
      "(c := pydoc.locate(f'torchrec.tensor_types.UInt{n}Tensor'))]); "
      "d = torch.load(",
      Quoted(path),
      ", map_location='cpu', weights_only=True); d = {'weight': d} if torch.is_tensor(d) else d; "
      "safetensors.torch.save_file({k: getattr(v, 'elem', v).contiguous().clone() for k, v in "
      "d.get('state_dict', d.get('model_state_dict', d.get('model', d))).items() "
      "if torch.is_tensor(v)}, ",
      Quoted(path + ".safetensors"), ")");
}

// Returns Python that converts a .npy or .npz file. Each array is made row-major, because
// safetensors would save the bytes of a column-major one as they are. An array of objects is a
// pickle, which NumPy refuses to read, so it is recognized by its header and skipped.
std::string NumPyConverter(const std::string& path, bool is_archive) {
  const std::string load = absl::StrCat("numpy.load(", Quoted(path), ")");
  const std::string arrays = is_archive
                                 ? absl::StrCat("z = ", load,
                                                "; d = {k: z[k] for k in z if b\"'|O'\" not in "
                                                "z.zip.open(k + '.npy').read(128)}")
                                 : absl::StrCat("d = {'weight': ", load, "}");
  return absl::StrCat("import numpy, safetensors.numpy; ", arrays,
                      "; safetensors.numpy.save_file({k: numpy.ascontiguousarray(v) for k, v in "
                      "d.items() if v.dtype.kind in 'fiu'}, ",
                      Quoted(path + ".safetensors"), ")");
}

// Returns whether the first member of a zip archive is a NumPy array, as numpy.savez makes it.
bool IsNumPyArchive(absl::string_view start) {
  constexpr size_t kNameLengthAt = 26;
  constexpr size_t kNameAt = 30;
  if (!absl::StartsWith(start, kZipMagic) || start.size() < kNameAt) return false;
  uint16_t length = 0;
  std::memcpy(&length, start.data() + kNameLengthAt, sizeof(length));
  return absl::EndsWith(start.substr(kNameAt, length), ".npy");
}

std::string QuotedDirectoryOf(const std::string& path) {
  return Quoted(fs::absolute(path).lexically_normal().parent_path().string());
}

absl::Status ExplainPickledCheckpoint(const std::string& path) {
  return InvalidArgument(
      "it belongs to a PyTorch distributed checkpoint whose files are pickles, which only Python "
      "can read. If you trust the pickle that is named .metadata, quantize it in Python:\n  "
      "import tbe; tbe.quantize_checkpoint(",
      QuotedDirectoryOf(path), R"(, "model.tbe", "int4", allow_pickle=True))");
}

}  // namespace

absl::Status ExplainForeignFile(const std::string& path, absl::string_view start) {
  const fs::path name = fs::path(path).filename();
  if (name.extension() == ".distcp" || name == ".metadata") return ExplainPickledCheckpoint(path);
  if (absl::StartsWith(name.string(), "shard-") && name.extension() == ".safetensors" &&
      absl::StartsWith(start, kZipMagic)) {
    return InvalidArgument(
        "it begins with a pickle. HuggingFaceStorageWriter spoils its files in that way if the "
        "state dict has a value that is not a tensor, so save only tensors with it");
  }
  if (const bool is_archive = IsNumPyArchive(start);
      is_archive || absl::StartsWith(start, "\x93NUMPY")) {
    return InvalidArgument("it is a NumPy file. Convert it in Python:\n  ",
                           NumPyConverter(path, is_archive));
  }
  if (absl::StartsWith(start, kZipMagic) ||
      (start.size() > 1 && start[0] == '\x80' && start[1] >= 2 && start[1] <= 5)) {
    return InvalidArgument(
        "it is a pickle or a zip archive, as torch.save writes, and tbe never runs one. For "
        "torch.ao's quantized modules, see docs/migrating.md. Convert any other in Python:\n  ",
        PickleConverter(path));
  }
  if (absl::StartsWith(start, "version https://git-lfs")) {
    return InvalidArgument("it is a Git LFS pointer: get the file itself with `git lfs pull`");
  }
  if (absl::StartsWith(start, "\x1F\x8B")) return InvalidArgument("it is compressed with gzip");
  return InvalidArgument("it is not a safetensors file");
}

absl::Status ExplainDistributedCheckpoint(const std::string& path, absl::string_view finding) {
  return InvalidArgument(
      finding,
      ". It belongs to a PyTorch distributed checkpoint, whose files may each hold only part of a "
      "table. Name the directory, ",
      QuotedDirectoryOf(path),
      ", once it has the files of all ranks and no index. HuggingFaceStorageWriter saves those "
      "only with save_distributed=True");
}

}  // namespace tbe
