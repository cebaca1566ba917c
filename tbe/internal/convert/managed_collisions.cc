#include "tbe/internal/convert/managed_collisions.h"

#include <algorithm>
#include <cstdint>
#include <cstring>
#include <utility>
#include <vector>

#include "absl/strings/match.h"
#include "absl/strings/strip.h"
#include "tbe/internal/convert/table_names.h"
#include "tbe/remap.h"
#include "tbe/status_macros.h"

namespace tbe {
namespace {

// A manager has this key for a row that it has not given out.
constexpr int64_t kFreeKey = INT64_MAX;

// Calls `take` with the index and the value of each element of a 1-D tensor of I64.
template <typename Take>
absl::Status ForEachElement(const CheckpointTensor& tensor, const Take& take) {
  if (tensor.dtype != "I64" || tensor.shape.size() != 1) {
    return InvalidArgument(Quoted(tensor.name), " is ", tensor.Describe(), ", not 1-D I64");
  }
  return tensor.ReadRows(0, tensor.shape[0], [&](int64_t first, int64_t count, const uint8_t* at) {
    for (int64_t i = 0; i < count; ++i) {
      int64_t value = 0;
      std::memcpy(&value, at + i * sizeof(value), sizeof(value));
      take(first + i, value);
    }
    return absl::OkStatus();
  });
}

// A manager records the rows at which the ranks' parts begin, and then the count of all rows. So it
// tells whether the last part is missing.
absl::Status CheckRowCount(const CheckpointTensor* segments, int64_t rows) {
  if (segments == nullptr) return absl::OkStatus();
  int64_t managed = 0;
  TBE_RETURN_IF_ERROR(
      ForEachElement(*segments, [&](int64_t, int64_t row) { managed = std::max(managed, row); }));
  if (managed == rows) return absl::OkStatus();
  return InvalidArgument("it has ", rows, " rows, but its manager has ", managed,
                         ", so a shard may be missing");
}

// Returns the manager's keys and their rows in the form that WithHashRemap takes.
absl::StatusOr<std::vector<int64_t>> ReadPairs(const Checkpoint& checkpoint,
                                               const std::string& manager, int64_t rows) {
  const CheckpointTensor* keys = checkpoint.Find(manager + "_mch_sorted_raw_ids");
  const CheckpointTensor* mapping = checkpoint.Find(manager + "_mch_remapped_ids_mapping");
  if (keys == nullptr || mapping == nullptr) {
    return InvalidArgument(
        "its manager lacks _mch_sorted_raw_ids or _mch_remapped_ids_mapping. Only TorchRec's "
        "MCHManagedCollisionModule has those, and no other manager can become a keyed table");
  }
  TBE_RETURN_IF_ERROR(CheckRowCount(checkpoint.Find(manager + "_output_segments_tensor"), rows));
  for (const CheckpointTensor* tensor : {keys, mapping}) {
    if (tensor->shape == std::vector<int64_t>{rows}) continue;
    return InvalidArgument("it has ", rows, " rows, but ", Quoted(tensor->name), " is ",
                           tensor->Describe());
  }
  std::vector<int64_t> pairs(2 * rows);
  bool has_pruned_id = false;
  TBE_RETURN_IF_ERROR(ForEachElement(*keys, [&](int64_t i, int64_t key) {
    has_pruned_id = has_pruned_id || key == kPrunedId;
    pairs[2 * i] = key == kFreeKey ? kPrunedId : key;  // WithHashRemap ignores such a pair.
  }));
  if (has_pruned_id) {
    return InvalidArgument("its manager has a row for the key -1, which always gives zeros in tbe");
  }
  TBE_RETURN_IF_ERROR(
      ForEachElement(*mapping, [&](int64_t i, int64_t row) { pairs[2 * i + 1] = row; }));
  return pairs;
}

}  // namespace

std::string FindManager(const Checkpoint& checkpoint, const std::string& key) {
  const std::optional<TorchRecKey> parts = TorchRecKey::Parse(key);
  if (!parts) return "";
  // A float module holds its tables in a submodule, and a quantized one holds them itself.
  const std::string prefix = absl::StrCat(
      absl::StripSuffix(parts->module, "_embedding_module."),
      "_managed_collision_collection._managed_collision_modules.", parts->short_name, ".");
  const auto next = checkpoint.tensors.lower_bound(prefix);
  return next != checkpoint.tensors.end() && absl::StartsWith(next->first, prefix) ? prefix : "";
}

absl::StatusOr<Table> WithManagedKeys(Table table, const Checkpoint& checkpoint,
                                      const std::string& manager) {
  const int64_t rows = table.layout.rows;
  TBE_ASSIGN_OR_RETURN(const std::vector<int64_t> pairs,
                       Within(ReadPairs(checkpoint, manager, rows), "table ", Quoted(table.name)));
  TBE_ASSIGN_OR_RETURN(table, WithHashRemap(std::move(table), pairs));
  return WithDefaultRow(std::move(table), rows - 1);
}

}  // namespace tbe
