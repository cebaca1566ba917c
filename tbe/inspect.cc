#include "tbe/inspect.h"

#include <algorithm>
#include <iterator>
#include <utility>

#include "quant/float_env.h"
#include "quant/scalar.h"
#include "tbe/internal/inspect/paused_model.h"
#include "tbe/internal/inspect/table_reading.h"
#include "tbe/internal/lookup/id_rule.h"
#include "tbe/internal/rows/write_lock.h"
#include "tbe/internal/util/exceptions.h"
#include "tbe/internal/util/process_limits.h"
#include "tbe/internal/versions/key_index.h"
#include "tbe/plan.h"
#include "tbe/row_source.h"
#include "tbe/status_macros.h"

namespace tbe {
namespace {

static_assert(std::size(kRouteNames) == static_cast<size_t>(Route::kBadId) + 1);

// Names the route of an id that is not the padding id, from what a lookup has found for it.
Route RouteOf(const FoundRow& found, Remap::Kind remap) {
  if (found.is_bad) return Route::kBadId;
  if (found.is_missing_key) return found.row != kNoRow ? Route::kDefaultRow : Route::kMissingKey;
  if (found.row == kNoRow) return Route::kPruned;
  if (remap == Remap::Kind::kNone) return Route::kRowNumber;
  return remap == Remap::Kind::kArray ? Route::kArrayRemap : Route::kKey;
}

absl::StatusOr<IdTrace> TraceIn(const Table& table, const Feature& feature, int64_t id) {
  const TableLayout& layout = table.layout;
  const IdRule rule(feature.max_length, feature.padding_id, feature.modulo, layout);
  IdTrace trace;
  trace.table_id = rule.Apply(id);
  const FoundRow found = Resolve(layout, trace.table_id, /*lacks_weight=*/false);
  trace.route = rule.IsPadding(id) ? Route::kPadding : RouteOf(found, layout.remap.kind);
  trace.values.resize(layout.dim);
  if (found.row == kNoRow) return trace;

  trace.row = found.row;
  trace.packed.resize(layout.stride);
  TBE_RETURN_IF_ERROR(ReadRows(table, found.row, 1, trace.packed.data()));
  trace.packed.resize(layout.row_bytes());
  const ScopedIeeeFloats ieee;
  DecodeRow(layout, trace.packed.data(), trace.values.data());
  if (IsInteger(layout.format)) {
    const RowHeader header = LoadHeader(layout.format, trace.packed.data());
    trace.scale = header.scale;
    trace.bias = header.bias;
  }
  return trace;
}

absl::StatusOr<std::vector<StoredKey>> UnsortedKeys(const Inspector& inspector,
                                                    absl::string_view name) {
  TBE_ASSIGN_OR_RETURN(const PausedModel paused, PausedModel::Of(inspector));
  TBE_ASSIGN_OR_RETURN(const Table stored, paused.Find(name));
  if (stored.layout.remap.kind != Remap::Kind::kHash) {
    return InvalidArgument("table ", Quoted(name), " is not keyed, so it has no keys to list");
  }
  const ReadLocks unchanging({&stored, 1});
  TBE_ASSIGN_OR_RETURN(const Table table, paused.OnHost(stored));
  const int64_t count = CountKeys(table.layout.remap);
  if (const int64_t bytes = count * int64_t{sizeof(StoredKey)}; bytes > AvailableHostBytes()) {
    return absl::ResourceExhaustedError(absl::StrCat("the keys of table ", Quoted(name), " need ",
                                                     bytes, " bytes, which are not available"));
  }
  std::vector<StoredKey> keys;
  keys.reserve(count);
  TBE_RETURN_IF_ERROR(ForEachId(table.layout, [&](int64_t key, uint32_t row) {
    keys.push_back({key, row});
    return absl::OkStatus();
  }));
  return keys;
}

}  // namespace

absl::StatusOr<Inspector> Inspector::Open(const std::string& path) {
  LoadOptions options;
  options.stream = true;
  options.remote_cache_bytes = 0;  // Hardly any row is read twice.
  TBE_ASSIGN_OR_RETURN(Model model, Model::Load(path, options));
  return Inspector(std::move(model));
}

absl::StatusOr<Inspector> Inspector::Of(const Engine& engine) {
  return CatchExceptions([&]() -> absl::StatusOr<Inspector> {
    TBE_ASSIGN_OR_RETURN(std::shared_ptr<const Engine> own, engine.WithFeatures({}));
    return Inspector(std::move(own));
  });
}

absl::StatusOr<IdTrace> Inspector::Trace(const Feature& feature, int64_t id) const {
  return CatchExceptions([&]() -> absl::StatusOr<IdTrace> {
    TBE_ASSIGN_OR_RETURN(const PausedModel paused, PausedModel::Of(*this));
    TBE_ASSIGN_OR_RETURN(const Table stored, paused.Find(feature.table));
    const absl::Status checked = Plan::Create(paused.model(), {feature}).status();
    if (!checked.ok()) return InvalidArgument(checked.message());
    const ReadLocks unchanging({&stored, 1});
    TBE_ASSIGN_OR_RETURN(const Table table, paused.OnHost(stored));
    return TraceIn(table, feature, id);
  });
}

// The keys are sorted once the pause has ended, so that updates do not wait for that.
absl::StatusOr<std::vector<StoredKey>> Inspector::Keys(absl::string_view table) const {
  TBE_ASSIGN_OR_RETURN(auto keys, CatchExceptions([&] { return UnsortedKeys(*this, table); }));
  std::sort(keys.begin(), keys.end(), [](StoredKey a, StoredKey b) { return a.key < b.key; });
  return keys;
}

}  // namespace tbe
