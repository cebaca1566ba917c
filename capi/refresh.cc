// These are the C functions that swap, stage, update and read the tables that an engine serves.
#include <vector>

#include "capi/boundary.h"
#include "tbe/update.h"

struct tbe_pause {
  tbe::UpdatePause pause;
};

namespace tbe::capi {
namespace {

static_assert(TBE_WRITE_PACKED == static_cast<int>(RowChange::Kind::kPacked) &&
              TBE_ERASE == static_cast<int>(RowChange::Kind::kErase));

// Runs `body`, which takes the engine and returns an absl::StatusOr of a version.
template <typename Body>
tbe_status GiveVersion(const tbe_engine* engine, int64_t* version, const Body& body) {
  return Guard([&]() -> absl::Status {
    TBE_REQUIRE(engine);
    TBE_ASSIGN_OR_RETURN(const int64_t result, body(*engine->engine));
    if (version != nullptr) *version = result;
    return absl::OkStatus();
  });
}

using Open = tbe_status(void* user, const tbe_model** model);

absl::StatusOr<Model> CallOpen(Open* open, void* user) {
  const tbe_model* model = nullptr;
  if (const tbe_status status = open(user, &model); status != TBE_OK) {
    return absl::Status(static_cast<absl::StatusCode>(status), tbe_last_error());
  }
  if (model == nullptr) return InvalidArgument("`open` gave no model");
  return model->model;
}

absl::StatusOr<SwapOptions> ToSwapOptions(const tbe_swap_options* options) {
  TBE_ASSIGN_OR_RETURN(const auto given, OptionsOrDefaults(options));
  TBE_ASSIGN_OR_RETURN(auto names, ToNames(given.tables, given.table_count, "tables"));
  return given.tables == nullptr ? SwapOptions() : SwapOptions{std::move(names)};
}

absl::StatusOr<StagedVersion*> ToStaged(tbe_engine* staged) {
  TBE_REQUIRE(staged);
  if (auto* self = dynamic_cast<StagedVersion*>(staged->engine.get())) return self;
  return InvalidArgument("`staged` is not an engine that tbe_engine_stage has made");
}

absl::StatusOr<RowChange> ToChange(const tbe_row_change& given) {
  if (given.table == nullptr) return InvalidArgument("it names no table");
  TBE_ASSIGN_OR_RETURN(const auto kind, ToEnum(given.kind, RowChange::Kind::kErase, "kind"));
  const IndexSpan ids = ToSpan(given.ids);
  if (kind == RowChange::Kind::kErase) return RowChange::Erase(given.table, ids);
  if (kind == RowChange::Kind::kPacked) {
    if (given.row_stride != 0) return InvalidArgument("packed rows take no `row_stride`");
    TBE_ASSIGN_OR_RETURN(const RowFormat format, ToFormat(given.format));
    return RowChange::Packed(given.table, ids, {given.rows, ids.size, given.dim, format});
  }
  TBE_ASSIGN_OR_RETURN(const FloatType type, ToFloatType(given.type));
  TBE_ASSIGN_OR_RETURN(const auto method, ToEnum(given.method, QuantizeMethod::kSearch, "method"));
  const FloatRows floats = {given.rows, ids.size, given.dim, type, given.row_stride};
  return RowChange::Floats(given.table, ids, floats, method);
}

absl::StatusOr<std::vector<RowChange>> ToBatch(const tbe_row_change* changes, int64_t count) {
  return ConvertStructs(changes, count, INT32_MAX, "changes", "change ", ToChange);
}

}  // namespace

extern "C" {

int64_t tbe_engine_version(const tbe_engine* engine) {
  return engine != nullptr ? engine->engine->version() : 0;
}

tbe_status tbe_engine_swap(tbe_engine* engine, const tbe_model* model, int64_t* version) {
  return tbe_engine_swap_with_options(engine, model, nullptr, version);
}

tbe_status tbe_engine_swap_from(tbe_engine* engine, Open* open, void* user, int64_t* version) {
  return tbe_engine_swap_from_with_options(engine, open, user, nullptr, version);
}

tbe_status tbe_engine_swap_with_options(tbe_engine* engine, const tbe_model* model,
                                        const tbe_swap_options* options, int64_t* version) {
  return GiveVersion(engine, version, [&](Engine& self) -> absl::StatusOr<int64_t> {
    TBE_REQUIRE(model);
    TBE_ASSIGN_OR_RETURN(const SwapOptions how, ToSwapOptions(options));
    return self.Swap(model->model, how);
  });
}

tbe_status tbe_engine_swap_from_with_options(tbe_engine* engine, Open* open, void* user,
                                             const tbe_swap_options* options, int64_t* version) {
  return GiveVersion(engine, version, [&](Engine& self) -> absl::StatusOr<int64_t> {
    TBE_REQUIRE(open);
    TBE_ASSIGN_OR_RETURN(const SwapOptions how, ToSwapOptions(options));
    return self.SwapFrom([&] { return CallOpen(open, user); }, how);
  });
}

tbe_status tbe_engine_stage(tbe_engine* engine, const tbe_model* model,
                            const tbe_swap_options* options, tbe_engine** staged) {
  return Create(staged, [&]() -> absl::StatusOr<std::unique_ptr<StagedVersion>> {
    TBE_REQUIRE(engine);
    TBE_REQUIRE(model);
    TBE_ASSIGN_OR_RETURN(const SwapOptions how, ToSwapOptions(options));
    return engine->engine->Stage(model->model, how);
  });
}

tbe_status tbe_engine_stage_from(tbe_engine* engine, Open* open, void* user,
                                 const tbe_swap_options* options, tbe_engine** staged) {
  return Create(staged, [&]() -> absl::StatusOr<std::unique_ptr<StagedVersion>> {
    TBE_REQUIRE(engine);
    TBE_REQUIRE(open);
    TBE_ASSIGN_OR_RETURN(const SwapOptions how, ToSwapOptions(options));
    return engine->engine->StageFrom([&] { return CallOpen(open, user); }, how);
  });
}

tbe_status tbe_staged_commit(tbe_engine* staged, const tbe_commit_options* options,
                             int64_t* version) {
  return GiveVersion(staged, version, [&](Engine& /*self*/) -> absl::StatusOr<int64_t> {
    TBE_ASSIGN_OR_RETURN(StagedVersion* const self, ToStaged(staged));
    TBE_ASSIGN_OR_RETURN(const auto given, OptionsOrDefaults(options));
    return self->Commit({given.keep_previous != 0, given.force != 0});
  });
}

tbe_status tbe_staged_discard(tbe_engine* staged) {
  return Guard([&]() -> absl::Status {
    TBE_ASSIGN_OR_RETURN(StagedVersion* const self, ToStaged(staged));
    return self->Discard();
  });
}

tbe_status tbe_engine_rollback(tbe_engine* engine, const tbe_rollback_options* options,
                               int64_t* version) {
  return GiveVersion(engine, version, [&](Engine& self) -> absl::StatusOr<int64_t> {
    TBE_ASSIGN_OR_RETURN(const auto given, OptionsOrDefaults(options));
    return self.Rollback({given.force != 0});
  });
}

tbe_status tbe_engine_drop_previous(tbe_engine* engine) {
  return Guard([&]() -> absl::Status {
    TBE_REQUIRE(engine);
    return engine->engine->DropPrevious();
  });
}

tbe_status tbe_engine_update(tbe_engine* engine, const tbe_row_change* changes, int64_t count,
                             int64_t* version) {
  return GiveVersion(engine, version, [&](Engine& self) -> absl::StatusOr<int64_t> {
    TBE_ASSIGN_OR_RETURN(const std::vector<RowChange> batch, ToBatch(changes, count));
    return self.Update(batch);
  });
}

tbe_status tbe_staged_catch_up(tbe_engine* staged, const tbe_row_change* changes, int64_t count,
                               int64_t* version) {
  return GiveVersion(staged, version, [&](Engine& /*self*/) -> absl::StatusOr<int64_t> {
    TBE_ASSIGN_OR_RETURN(StagedVersion* const self, ToStaged(staged));
    TBE_ASSIGN_OR_RETURN(const std::vector<RowChange> batch, ToBatch(changes, count));
    return self->CatchUp(batch);
  });
}

tbe_status tbe_engine_save(const tbe_engine* engine, const char* path, int64_t* version) {
  return tbe_engine_save_with_options(engine, path, nullptr, version);
}

tbe_status tbe_engine_save_with_options(const tbe_engine* engine, const char* path,
                                        const tbe_save_options* options, int64_t* version) {
  return GiveVersion(engine, version, [&](const Engine& self) -> absl::StatusOr<int64_t> {
    TBE_REQUIRE(path);
    TBE_ASSIGN_OR_RETURN(const SaveOptions how, ToSaveOptions(options));
    return self.Save(path, how);
  });
}

tbe_status tbe_engine_model(const tbe_engine* engine, tbe_model** model) {
  return Create(model, [&]() -> absl::StatusOr<Model> {
    TBE_REQUIRE(engine);
    return engine->engine->model();
  });
}

tbe_status tbe_engine_stream_model(const tbe_engine* engine, tbe_model** model) {
  return Create(model, [&]() -> absl::StatusOr<Model> {
    TBE_REQUIRE(engine);
    return engine->engine->StreamModel();
  });
}

tbe_status tbe_engine_pause_updates(const tbe_engine* engine, tbe_pause** pause) {
  return Create(pause, [&]() -> absl::StatusOr<UpdatePause> {
    TBE_REQUIRE(engine);
    return engine->engine->PauseUpdates();
  });
}

void tbe_pause_free(tbe_pause* pause) { delete pause; }

}  // extern "C"
}  // namespace tbe::capi
