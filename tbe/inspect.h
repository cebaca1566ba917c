// An Inspector helps you to find out why a score is wrong. It shows which row an id reads and how
// the id gets there, and it lists the keys of a keyed table. Diff (tbe/diff.h) compares the tables
// of two inspectors. docs/diagnosing.md has examples.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"
#include "tbe/engine.h"
#include "tbe/feature.h"
#include "tbe/model.h"

namespace tbe {

// A Route says how an id reaches its row, or why it has none.
enum class Route : uint8_t {
  // On these routes, a lookup reads a row.
  kRowNumber,   // The table has no remap, so the id is the number of the row.
  kArrayRemap,  // The table's array remap gives the row.
  kKey,         // The id is a key of the keyed table.
  kDefaultRow,  // The keyed table lacks this key, and so gives its default row.

  // On these routes, a lookup gives zeros.
  kMissingKey,  // The keyed table lacks this key, and has no default row.
  kPruned,      // The id is -1, or the table's array remap has pruned it.
  kPadding,     // The id is the feature's padding id.
  kBadId,       // The id is outside the table, so the lookup also reports it or counts it.
};

// This has the name of each Route, in the order of their values.
inline constexpr const char* kRouteNames[] = {"row_number",  "array_remap", "key",
                                              "default_row", "missing_key", "pruned",
                                              "padding",     "bad_id"};

// An IdTrace says what a lookup does with one id.
struct IdTrace {
  Route route = Route::kPruned;

  // This is the id that the table is asked for. It differs from the given id only if the feature
  // has `modulo`, or if the id is the feature's padding id, for which this is -1.
  int64_t table_id = 0;

  // These are the number of the row that is read, and that row as it is stored, without padding.
  // Both are empty if no row is read.
  std::optional<int64_t> row = std::nullopt;
  std::vector<uint8_t> packed = {};

  // A row of an integer format has these two, and its code q stands for `scale * q + bias`.
  std::optional<float> scale = std::nullopt;
  std::optional<float> bias = std::nullopt;

  // These are the floats that a sequence lookup writes for the id, one for each column.
  std::vector<float> values = {};
};

// A StoredKey is one key of a keyed table, with the number of its row.
struct StoredKey {
  int64_t key = 0;
  int64_t row = 0;
};

// An Inspector reads a model without looking anything up, so no engine counts its calls as requests
// or ids. Any number of threads may use it at once, and copies are cheap. Its long calls can be
// cancelled (tbe/cancel.h).
class Inspector {
 public:
  // Opens a model file, or the address of a model in a cluster. It reads the remaps into memory,
  // but reads rows only when they are needed, and then verifies them. The errors are those of
  // Model::Load.
  static absl::StatusOr<Inspector> Open(const std::string& path);

  // Inspects an engine or a staged version, on either device. Each call reads the whole version
  // that is served at that time. The engine's updates wait until the call returns, while lookups
  // and swaps go on. A swap does not wait for the call, so keep any borrowed rows alive until then.
  //
  // The inspector shares the engine's tables, as an engine from Engine::WithFeatures does, and so
  // may outlive it. Each call that reads a table on a GPU copies that table's remap to the host.
  static absl::StatusOr<Inspector> Of(const Engine& engine);

  // Inspects a model whose tables are in host memory, streamed or remote. Reading a table that is
  // on a GPU is InvalidArgument, so inspect such a table through its engine.
  explicit Inspector(Model model) : model_(std::move(model)) {}

  // Returns the model, from which you can read the tables' shapes, the features and the metadata.
  Model model() const { return model_ ? *model_ : engine_->model(); }

  // Follows `id` through the feature's `padding_id` and `modulo`, and then through its table's
  // remap. To ask about a table alone, pass a feature with no options, as in `Trace({"items"}, 7)`.
  // A bad id is no error here, and gets Route::kBadId. A feature that Plan::Create (tbe/plan.h)
  // would refuse, such as one whose table the model lacks, is InvalidArgument.
  absl::StatusOr<IdTrace> Trace(const Feature& feature, int64_t id) const;

  // Returns the keys of a keyed table, in ascending order as signed numbers. A table that the model
  // lacks, or that is not keyed, is InvalidArgument. A list that would not fit in memory is
  // ResourceExhausted.
  absl::StatusOr<std::vector<StoredKey>> Keys(absl::string_view table) const;

 private:
  friend class PausedModel;

  explicit Inspector(std::shared_ptr<const Engine> engine) : engine_(std::move(engine)) {}

  // Exactly one of these is set.
  std::optional<Model> model_;
  std::shared_ptr<const Engine> engine_;
};

}  // namespace tbe
