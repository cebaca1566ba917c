#include "tbe/internal/convert/managed_collisions.h"

#include <algorithm>
#include <cstdint>
#include <cstring>
#include <map>
#include <set>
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

// Returns the row at which each rank's part ends. A manager records those, so it tells whether the
// last part is missing.
absl::StatusOr<std::set<int64_t>> ReadPartEnds(const Checkpoint& checkpoint,
                                               const std::string& manager, int64_t rows) {
  const CheckpointTensor* segments = checkpoint.Find(manager + "_output_segments_tensor");
  if (segments == nullptr) return std::set<int64_t>{rows};
  std::set<int64_t> ends = {0};
  TBE_RETURN_IF_ERROR(ForEachElement(*segments, [&](int64_t, int64_t row) { ends.insert(row); }));
  if (*ends.rbegin() == rows) return ends;
  return InvalidArgument("it has ", rows, " rows, but its manager has ", *ends.rbegin(),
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
                                      const std::string& manager, std::vector<std::string>& notes) {
  const int64_t rows = table.layout.rows;
  const std::string where = absl::StrCat("table ", Quoted(table.name));
  TBE_ASSIGN_OR_RETURN(const auto ends, Within(ReadPartEnds(checkpoint, manager, rows), where));
  TBE_ASSIGN_OR_RETURN(const auto pairs, Within(ReadPairs(checkpoint, manager, rows), where));
  TBE_ASSIGN_OR_RETURN(table, WithHashRemap(std::move(table), pairs));

  std::map<int64_t, int64_t> keys_by_last_row;
  for (size_t i = 0; i < pairs.size(); i += 2) {
    const auto end = ends.upper_bound(std::max<int64_t>(pairs[i + 1], 0));
    if (pairs[i] != kPrunedId && end != ends.end()) ++keys_by_last_row[*end - 1];
  }
  const auto most = std::max_element(keys_by_last_row.begin(), keys_by_last_row.end(),
                                     [](auto a, auto b) { return a.second < b.second; });
  const int64_t default_row = most != keys_by_last_row.end() ? most->first : rows - 1;
  if (keys_by_last_row.size() > 1) {
    notes.push_back(absl::StrCat(
        where, " has managed collisions on ", keys_by_last_row.size(),
        " ranks, each with its own row for unknown keys. They will all read row ", default_row,
        ", which is that of the rank with the most keys, unless --default_rows names another"));
  }
  return WithDefaultRow(std::move(table), default_row);
}

}  // namespace tbe
