#include "tbe/internal/convert/distributed.h"

#include <algorithm>
#include <filesystem>
#include <map>
#include <optional>
#include <set>
#include <system_error>
#include <utility>

#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "tbe/cancel.h"
#include "tbe/internal/file/foreign_file.h"
#include "tbe/internal/file/json.h"
#include "tbe/status_macros.h"

namespace tbe {
namespace {

namespace fs = std::filesystem;
using Paths = std::vector<std::string>;

// Offsets maps a tensor's name to where its part begins in each dimension of the whole.
using Offsets = std::map<std::string, std::vector<int64_t>>;

absl::StatusOr<Offsets> OffsetsOf(const Safetensors& file) {
  Offsets offsets;
  const auto found = file.metadata.find(kShardingKey);
  if (found == file.metadata.end()) return offsets;
  TBE_ASSIGN_OR_RETURN(const Json sharding, Within(ParseJson(found->second), "its ", kShardingKey));
  if (sharding.kind != Json::Kind::kObject) {
    return InvalidArgument("its ", kShardingKey, " is no JSON object");
  }
  for (const Json& tensor : sharding.children) {
    const absl::StatusOr<std::vector<int64_t>> saved = tensor.Counts("saved_offsets");
    if (!saved.ok()) {
      return InvalidArgument("its ", kShardingKey, " has no offsets for ", Quoted(tensor.key));
    }
    offsets[tensor.key] = *saved;
  }
  return offsets;
}

// PyTorch names the file of a rank "shard-00001-model-..." or "__0_0.distcp".
bool IsNamedForARank(const fs::path& path) {
  return absl::StartsWith(path.filename().string(), "shard-") || path.extension() == ".distcp";
}

// Returns a tensor of `file` that has a further part in the file at `other_path`, or null.
const FileTensor* FindContinuedTensor(const Safetensors& file, const std::string& other_path) {
  const absl::StatusOr<Safetensors> other = Safetensors::Open(other_path);
  if (!other.ok()) return nullptr;
  const absl::StatusOr<Offsets> offsets = OffsetsOf(*other);
  if (!offsets.ok()) return nullptr;
  for (const auto& [name, begin] : *offsets) {
    const FileTensor* tensor = file.Find(name);
    if (tensor == nullptr || tensor->shape.size() != begin.size()) continue;
    for (size_t i = 0; i < begin.size(); ++i) {
      if (begin[i] != 0 && begin[i] >= tensor->shape[i]) return tensor;
    }
  }
  return nullptr;
}

bool BeginsAtZero(const Offsets::value_type& tensor) {
  return std::all_of(tensor.second.begin(), tensor.second.end(),
                     [](int64_t at) { return at == 0; });
}

// A RankName has the numbers of a name such as "shard-00002-model-00001-of-00003.safetensors".
// They all count from 1. A writer may spread the keys over several files, of which each rank writes
// those that it has something for.
struct RankName {
  static std::optional<RankName> Parse(const fs::path& path) {
    const std::vector<std::string> words = absl::StrSplit(path.stem().string(), '-');
    RankName name;
    if (words.size() == 6 && words[0] == "shard" && absl::SimpleAtoi(words[1], &name.rank) &&
        words[2] == "model" && absl::SimpleAtoi(words[3], &name.file) && words[4] == "of" &&
        absl::SimpleAtoi(words[5], &name.files)) {
      return name;
    }
    return std::nullopt;
  }

  int rank = 0;
  int file = 0;
  int files = 0;
};

// Refuses files whose numbers skip one. A missing file need not leave a gap in any tensor, because
// it may have held whole tables.
absl::Status CheckNumbering(const Paths& paths) {
  std::set<int> ranks;
  std::set<int> files;
  RankName last;
  for (const std::string& path : paths) {
    const std::optional<RankName> name = RankName::Parse(path);
    if (!name) continue;
    ranks.insert(name->rank);
    files.insert(name->file);
    last.rank = std::max(last.rank, name->rank);
    last.files = std::max(last.files, name->files);
  }
  const auto check = [&](const std::set<int>& numbers, int count, absl::string_view before) {
    int number = 1;
    while (numbers.count(number) != 0) ++number;
    if (number > count) return absl::OkStatus();
    return absl::NotFoundError(absl::StrCat(
        "it has no file ", before, absl::Dec(number, absl::kZeroPad5),
        "-*, so a shard is missing. If the trainer had nothing to save there, pass --shards=",
        paths.size()));
  };
  TBE_RETURN_IF_ERROR(check(ranks, last.rank, "shard-"));
  return check(files, last.files, "shard-*-model-");
}

// Returns the files that the pickle ".metadata" names, or none if there is no such pickle or it is
// too large. A pickle keeps its strings as plain text, so they can be found without running it.
absl::StatusOr<Paths> FilesNamedInPickle(const std::string& path) {
  constexpr absl::string_view kSuffix = ".distcp";
  const auto file = InputFile::Open(path);
  if (absl::IsNotFound(file.status())) return Paths();
  TBE_RETURN_IF_ERROR(file.status());
  if ((*file)->size() > kMaxJsonBytes) return Paths();
  std::string bytes((*file)->size(), '\0');
  TBE_RETURN_IF_ERROR((*file)->Read(0, (*file)->size(), bytes.data()));
  std::set<std::string> paths;
  for (size_t end = 0;
       (end = bytes.find(kSuffix.data(), end + 1, kSuffix.size())) != std::string::npos;) {
    const size_t run = bytes.find_last_not_of("0123456789_", end - 1) + 1;
    const size_t start = absl::string_view(bytes).substr(run, end - run).rfind("__");
    if (start == absl::string_view::npos) continue;
    paths.insert(fs::path(path).parent_path() /
                 bytes.substr(run + start, end + kSuffix.size() - run - start));
  }
  return Paths(paths.begin(), paths.end());
}

// Files named "*.distcp" are usually pickles, and the error of the first says what to do with
// those. A writer of safetensors puts a pickle before the tensors if it is given another value.
absl::Status CheckNotPickled(const std::string& directory, const Paths& paths) {
  const auto opens = [](const std::string& path) { return Safetensors::Open(path).ok(); };
  if (std::none_of(paths.begin(), paths.end(), opens)) {
    return Safetensors::Open(paths.front()).status();
  }
  for (const std::string& path : paths) {
    const auto file = InputFile::Open(path);
    std::string start(4, '\0');
    if (file.ok() && (*file)->Read(0, 4, start.data()).ok() && start == "PK\3\4") {
      return InvalidArgument(
          Quoted(directory), ": ", Quoted(path),
          " begins with a pickle, unlike other files of the checkpoint. The writer spoils its "
          "files if the state dict has a value that is no tensor, such as a count of steps");
    }
  }
  return absl::OkStatus();
}

// Adds the tensors of a rank's file to the checkpoint as parts, and grows each whole shape so that
// it holds them.
absl::Status AddParts(const std::string& path, const Safetensors& file, Checkpoint& checkpoint) {
  TBE_ASSIGN_OR_RETURN(const Offsets offsets, OffsetsOf(file));
  for (const FileTensor& part : file.tensors) {
    std::vector<int64_t> begin(part.shape.size());
    if (!offsets.empty()) {
      const auto found = offsets.find(part.name);
      if (found == offsets.end() || found->second.size() != begin.size()) {
        return InvalidArgument("its ", kShardingKey, " has no offsets for ", Quoted(part.name));
      }
      begin = found->second;
    }
    CheckpointTensor& whole = checkpoint.tensors[part.name];
    if (whole.parts.empty()) static_cast<TensorInfo&>(whole) = part;
    for (size_t i = 0; part.bytes != 0 && i < std::min(begin.size(), whole.shape.size()); ++i) {
      int64_t end = 0;
      if (__builtin_add_overflow(begin[i], part.shape[i], &end)) {
        return InvalidArgument("the offsets of ", Quoted(part.name), " are too large");
      }
      whole.shape[i] = std::max(whole.shape[i], end);
    }
    whole.parts.push_back({part, begin, path});
  }
  checkpoint.AddShard(path, file.metadata);
  return absl::OkStatus();
}

// A writer that consolidates puts the ranks' files in the directory "sharded", and the whole
// tensors above it. This compares the shapes with those, and returns whether there are any.
absl::StatusOr<bool> CheckAgainstConsolidated(const std::string& directory,
                                              const Checkpoint& joined) {
  std::error_code error;
  const fs::path path = fs::canonical(directory, error);
  if (error || path.filename() != "sharded") return false;
  const absl::StatusOr<Checkpoint> consolidated = Checkpoint::Open(path.parent_path());
  if (!consolidated.ok()) return false;
  const auto is_joined = [&](const auto& entry) { return joined.Find(entry.first) != nullptr; };
  const auto& tensors = consolidated->tensors;
  if (std::none_of(tensors.begin(), tensors.end(), is_joined)) return false;
  for (const auto& [key, whole] : tensors) {
    const CheckpointTensor* tensor = joined.Find(key);
    if (tensor != nullptr && tensor->shape == whole.shape) continue;
    return absl::NotFoundError(
        absl::StrCat("a shard is missing: the consolidated checkpoint above it has tensor ",
                     Quoted(key), " as ", whole.Describe(), ", but the shards have ",
                     tensor != nullptr ? tensor->Describe() : "none"));
  }
  return true;
}

absl::Status JoinTensors(const std::string& directory, int64_t shards, bool is_listed,
                         Checkpoint& checkpoint) {
  TBE_RETURN_IF_ERROR(CheckShardCount(checkpoint.shards, shards));
  if (shards == 0) TBE_RETURN_IF_ERROR(CheckNumbering(checkpoint.paths));
  for (auto& [key, tensor] : checkpoint.tensors) {
    TBE_RETURN_IF_ERROR(Within(tensor.Join(), "tensor ", Quoted(key)));
  }
  TBE_ASSIGN_OR_RETURN(const bool is_checked, CheckAgainstConsolidated(directory, checkpoint));
  if (shards == 0 && !is_listed && !is_checked) {
    checkpoint.notes.push_back(absl::StrCat(
        "the count of shards is ", checkpoint.shards,
        ". They do not record the tables' whole shapes, so a missing last shard would not show. "
        "Pass --shards with the count of files that the trainer wrote"));
  }
  return absl::OkStatus();
}

}  // namespace

absl::Status CheckTensorsAreWhole(const std::string& path, const Safetensors& file) {
  TBE_ASSIGN_OR_RETURN(const Offsets offsets, OffsetsOf(file));
  if (offsets.empty()) return absl::OkStatus();
  if (const auto part = std::find_if_not(offsets.begin(), offsets.end(), BeginsAtZero);
      part != offsets.end()) {
    return ExplainDistributedCheckpoint(
        path, absl::StrCat("it has only the part of tensor ", Quoted(part->first),
                           " that begins at [", absl::StrJoin(part->second, ", "), "]"));
  }
  if (IsNamedForARank(path)) {
    return ExplainDistributedCheckpoint(path, "it has only what one rank has saved");
  }
  const fs::path directory = fs::absolute(path).parent_path();
  const auto others = NamesInDirectory(directory);
  if (!others.ok()) return absl::OkStatus();
  for (const std::string& other : *others) {
    if (fs::path(other).extension() != fs::path(path).extension()) continue;
    if (const FileTensor* tensor = FindContinuedTensor(file, directory / other)) {
      return ExplainDistributedCheckpoint(path, absl::StrCat("its tensor ", Quoted(tensor->name),
                                                             " is continued in ", Quoted(other)));
    }
  }
  return absl::OkStatus();
}

bool HasFileOfARank(const Paths& paths) {
  return std::any_of(paths.begin(), paths.end(), [](const std::string& path) {
    if (RankName::Parse(path)) return true;
    const absl::StatusOr<Safetensors> file = Safetensors::Open(path);
    const absl::StatusOr<Offsets> offsets = file.ok() ? OffsetsOf(*file) : file.status();
    return offsets.ok() && !offsets->empty() &&
           (IsNamedForARank(path) || !std::all_of(offsets->begin(), offsets->end(), BeginsAtZero));
  });
}

absl::StatusOr<Checkpoint> OpenDistributed(const std::string& directory, Paths paths,
                                           int64_t shards) {
  bool is_listed = false;
  if (fs::path(paths.front()).extension() == ".distcp") {
    TBE_RETURN_IF_ERROR(CheckNotPickled(directory, paths));
    const std::string pickle = fs::path(directory) / ".metadata";
    TBE_ASSIGN_OR_RETURN(Paths listed, Within(FilesNamedInPickle(pickle), Quoted(pickle)));
    is_listed = !listed.empty();
    if (is_listed) paths = std::move(listed);
  }
  Checkpoint checkpoint;
  for (const std::string& path : paths) {
    TBE_RETURN_IF_ERROR(CheckCancelled());
    TBE_ASSIGN_OR_RETURN(const Safetensors file, Safetensors::Open(path));
    if (RankName::Parse(path) || file.metadata.count(kShardingKey) != 0) {
      TBE_RETURN_IF_ERROR(Within(AddParts(path, file, checkpoint), Quoted(path)));
    } else {
      checkpoint.notes.push_back(absl::StrCat(Quoted(path), " is ignored, as no rank wrote it"));
    }
  }
  TBE_RETURN_IF_ERROR(
      Within(JoinTensors(directory, shards, is_listed, checkpoint), Quoted(directory)));
  return checkpoint;
}

absl::Status CheckShardCount(int64_t found, int64_t expected) {
  if (expected == 0 || found == expected) return absl::OkStatus();
  return {found < expected ? absl::StatusCode::kNotFound : absl::StatusCode::kInvalidArgument,
          absl::StrCat("its count of shards is ", found, ", but --shards is ", expected)};
}

}  // namespace tbe
