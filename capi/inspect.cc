// These are the C functions that trace an id, list keys and compare models.
#include "tbe/inspect.h"

#include <cstddef>
#include <deque>
#include <iterator>

#include "capi/boundary.h"
#include "capi/feature.h"
#include "tbe/diff.h"
#include "tbe/version.h"

struct tbe_inspector {
  tbe::Inspector inspector;
};

namespace tbe::capi {
namespace {

static_assert(TBE_ROUTE_ARRAY_REMAP == static_cast<int>(Route::kArrayRemap) &&
              TBE_ROUTE_KEY == static_cast<int>(Route::kKey) &&
              TBE_ROUTE_DEFAULT_ROW == static_cast<int>(Route::kDefaultRow) &&
              TBE_ROUTE_MISSING_KEY == static_cast<int>(Route::kMissingKey) &&
              TBE_ROUTE_PRUNED == static_cast<int>(Route::kPruned) &&
              TBE_ROUTE_PADDING == static_cast<int>(Route::kPadding) &&
              TBE_ROUTE_BAD_ID + 1 == std::size(kRouteNames));

static_assert(sizeof(tbe_stored_key) == sizeof(StoredKey) &&
              offsetof(tbe_stored_key, row) == offsetof(StoredKey, row));

// The caller gets a pointer to the C struct that these three derive from. Their own members are
// what that struct points to, so they must not be moved once it has been filled in.
struct OwnedTrace : tbe_trace {
  IdTrace trace;
};

struct OwnedKeys : tbe_keys {
  std::vector<StoredKey> list;
};

struct OwnedDiff : tbe_diff {
  ModelDiff diff;
  std::deque<tbe_layout> layouts;
  std::deque<std::vector<tbe_changed_id>> changed_ids;
  std::deque<tbe_table_diff> table_diffs;
  std::vector<const tbe_table_diff*> table_pointers;
};

void FillIn(OwnedTrace& owned) {
  const IdTrace& trace = owned.trace;
  owned.route = static_cast<int32_t>(trace.route);
  owned.dim = static_cast<int32_t>(trace.values.size());
  owned.values = trace.values.data();
  owned.table_id = trace.table_id;
  owned.row = trace.row.value_or(-1);
  owned.packed = trace.packed.data();
  owned.packed_bytes = static_cast<int32_t>(trace.packed.size());
  owned.has_scale = trace.scale.has_value();
  owned.scale = trace.scale.value_or(0);
  owned.bias = trace.bias.value_or(0);
}

absl::Status AddTable(const TableDiff& table, OwnedDiff& owned) {
  tbe_table_diff& out = owned.table_diffs.emplace_back();
  TBE_ASSIGN_OR_RETURN(out.name, FromName(table.name));
  TBE_ASSIGN_OR_RETURN(out.new_name, FromName(table.new_name));
  if (table.before) out.before = &owned.layouts.emplace_back(FromLayout(*table.before));
  if (table.after) out.after = &owned.layouts.emplace_back(FromLayout(*table.after));
  out.same = table.same();
  out.default_row_changed = table.default_row_changed;
  out.common = table.common;
  out.added = table.added;
  out.removed = table.removed;
  out.changed = table.changed;
  out.not_finite = table.not_finite;
  out.relative_change = table.relative_change;
  out.max_change = table.max_change;
  std::vector<tbe_changed_id>& changed = owned.changed_ids.emplace_back();
  for (const ChangedId& each : table.changed_ids) changed.push_back({each.id, each.change});
  out.changed_ids = changed.data();
  out.changed_id_count = static_cast<int64_t>(changed.size());
  out.added_ids = table.added_ids.data();
  out.added_id_count = static_cast<int64_t>(table.added_ids.size());
  out.removed_ids = table.removed_ids.data();
  out.removed_id_count = static_cast<int64_t>(table.removed_ids.size());
  owned.table_pointers.push_back(&out);
  return absl::OkStatus();
}

absl::Status FillIn(OwnedDiff& owned) {
  for (const TableDiff& table : owned.diff.tables) TBE_RETURN_IF_ERROR(AddTable(table, owned));
  owned.same = owned.diff.same();
  owned.features_changed = owned.diff.features_changed;
  owned.tables = owned.table_pointers.data();
  owned.table_count = static_cast<int64_t>(owned.table_pointers.size());
  return absl::OkStatus();
}

absl::StatusOr<DiffOptions> ToDiffOptions(const tbe_diff_options* options) {
  TBE_ASSIGN_OR_RETURN(const auto given, OptionsOrDefaults(options));
  DiffOptions how;
  TBE_RETURN_IF_ERROR(
      CheckArray(given.tables, given.table_count, 2 * int64_t{kMaxTables}, "tables"));
  for (int i = 0; i < given.table_count; ++i) {
    if (given.tables[i] == nullptr) return InvalidArgument("name ", i, " of `tables` is null");
    how.tables.emplace_back(given.tables[i]);
  }
  if (given.max_ids != 0) how.max_ids = given.max_ids == TBE_NO_IDS ? 0 : given.max_ids;
  how.threads = static_cast<int>(std::clamp<int64_t>(given.threads, INT32_MIN, INT32_MAX));
  return how;
}

}  // namespace

extern "C" {

const char* tbe_library_version() { return LibraryVersion(); }

tbe_status tbe_inspector_open(const char* path, tbe_inspector** inspector) {
  return Create(inspector, [&]() -> absl::StatusOr<Inspector> {
    TBE_REQUIRE(path);
    return Inspector::Open(path);
  });
}

tbe_status tbe_inspector_of_model(const tbe_model* model, tbe_inspector** inspector) {
  return Create(inspector, [&]() -> absl::StatusOr<Inspector> {
    TBE_REQUIRE(model);
    return Inspector(model->model);
  });
}

tbe_status tbe_inspector_of_engine(const tbe_engine* engine, tbe_inspector** inspector) {
  return Create(inspector, [&]() -> absl::StatusOr<Inspector> {
    TBE_REQUIRE(engine);
    return Inspector::Of(*engine->engine);
  });
}

void tbe_inspector_free(tbe_inspector* inspector) { delete inspector; }

tbe_status tbe_inspector_model(const tbe_inspector* inspector, tbe_model** model) {
  return Create(model, [&]() -> absl::StatusOr<Model> {
    TBE_REQUIRE(inspector);
    return inspector->inspector.model();
  });
}

const char* tbe_route_name(int32_t route) {
  return static_cast<size_t>(route) < std::size(kRouteNames) ? kRouteNames[route] : nullptr;
}

tbe_status tbe_inspector_trace(const tbe_inspector* inspector, const tbe_feature_spec* feature,
                               int64_t id, tbe_trace** trace) {
  return Guard([&]() -> absl::Status {
    TBE_REQUIRE(trace);
    *trace = nullptr;
    TBE_REQUIRE(inspector);
    TBE_REQUIRE(feature);
    TBE_ASSIGN_OR_RETURN(const std::vector<Feature> features, ToFeatures(feature, 1));
    auto owned = std::make_unique<OwnedTrace>();
    TBE_ASSIGN_OR_RETURN(owned->trace, inspector->inspector.Trace(features.front(), id));
    FillIn(*owned);
    *trace = owned.release();
    return absl::OkStatus();
  });
}

void tbe_trace_free(tbe_trace* trace) { delete static_cast<OwnedTrace*>(trace); }

tbe_status tbe_inspector_keys(const tbe_inspector* inspector, const char* table, tbe_keys** keys) {
  return Guard([&]() -> absl::Status {
    TBE_REQUIRE(keys);
    *keys = nullptr;
    TBE_REQUIRE(inspector);
    TBE_REQUIRE(table);
    auto owned = std::make_unique<OwnedKeys>();
    TBE_ASSIGN_OR_RETURN(owned->list, inspector->inspector.Keys(table));
    owned->keys = reinterpret_cast<const tbe_stored_key*>(owned->list.data());
    owned->count = static_cast<int64_t>(owned->list.size());
    *keys = owned.release();
    return absl::OkStatus();
  });
}

void tbe_keys_free(tbe_keys* keys) { delete static_cast<OwnedKeys*>(keys); }

tbe_status tbe_inspector_diff(const tbe_inspector* before, const tbe_inspector* after,
                              const tbe_diff_options* options, tbe_diff** diff) {
  return Guard([&]() -> absl::Status {
    TBE_REQUIRE(diff);
    *diff = nullptr;
    TBE_REQUIRE(before);
    TBE_REQUIRE(after);
    TBE_ASSIGN_OR_RETURN(const DiffOptions how, ToDiffOptions(options));
    auto owned = std::make_unique<OwnedDiff>();
    TBE_ASSIGN_OR_RETURN(owned->diff, Diff(before->inspector, after->inspector, how));
    TBE_RETURN_IF_ERROR(FillIn(*owned));
    *diff = owned.release();
    return absl::OkStatus();
  });
}

void tbe_diff_free(tbe_diff* diff) { delete static_cast<OwnedDiff*>(diff); }

}  // extern "C"
}  // namespace tbe::capi
