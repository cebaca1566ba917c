// Swaps and updates, and the tables that an engine serves.
#include <cstring>
#include <vector>

#include "capi/boundary.h"
#include "tbe/internal/rows/write_lock.h"
#include "tbe/update.h"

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

absl::StatusOr<RowChange> ToChange(const tbe_row_change* change, size_t struct_size) {
  TBE_ASSIGN_OR_RETURN(const tbe_row_change given, ReadStruct(change, "changes"));
  if (given.struct_size != struct_size)
    return InvalidArgument("its struct_size is not the first's");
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

// The elements are as far apart as the caller's version of the struct is long.
absl::StatusOr<std::vector<RowChange>> ToBatch(const tbe_row_change* changes, int64_t count) {
  TBE_RETURN_IF_ERROR(CheckArray(changes, count, INT32_MAX, "changes"));
  size_t struct_size = 0;
  if (count > 0) std::memcpy(&struct_size, changes, sizeof(struct_size));
  std::vector<RowChange> batch;
  for (int64_t i = 0; i < count; ++i) {
    const void* element = reinterpret_cast<const char*>(changes) + i * struct_size;
    auto change = ToChange(static_cast<const tbe_row_change*>(element), struct_size);
    TBE_RETURN_IF_ERROR(Within(change.status(), "change ", i));
    batch.push_back(*std::move(change));
  }
  return batch;
}

// One version of a table that an engine serves, on either device.
struct ServedTable {
  absl::Status Copy(void* to, const void* from, int64_t bytes) const {
    const ReadLocks locks({&table, 1});
    if (engine->version() != version) {
      return absl::AbortedError("the engine changed while its tables were being copied");
    }
    if (bytes == 0) return absl::OkStatus();
    if (table.gpu) return engine->Copy(to, from, bytes);
    std::memcpy(to, from, bytes);
    return absl::OkStatus();
  }

  std::shared_ptr<const Engine> engine;
  int64_t version;
  Table table;
};

absl::StatusOr<Table> Streamed(const ServedTable& served) {
  if (!served.table.in_memory()) return served.table;
  Table streamed = {served.table.name, served.table.layout};
  if (Remap& remap = streamed.layout.remap; remap.bytes() != 0) {
    TBE_ASSIGN_OR_RETURN(const Buffer copy, Buffer::Allocate(remap.bytes()));
    TBE_RETURN_IF_ERROR(served.Copy(copy.data(), remap.data, remap.bytes()));
    remap.data = copy.data();
    streamed.owner = copy.owner();
  }
  streamed.layout.data = nullptr;
  streamed.read = [served](int64_t first, int64_t count, uint8_t* out) {
    const TableLayout& rows = served.table.layout;
    return served.Copy(out, rows.data + first * rows.stride, count * rows.stride);
  };
  return streamed;
}

}  // namespace

extern "C" {

int64_t tbe_engine_version(const tbe_engine* engine) {
  return engine != nullptr ? engine->engine->version() : 0;
}

tbe_status tbe_engine_swap(tbe_engine* engine, const tbe_model* model, int64_t* version) {
  return GiveVersion(engine, version, [&](Engine& self) -> absl::StatusOr<int64_t> {
    TBE_REQUIRE(model);
    return self.Swap(model->model);
  });
}

tbe_status tbe_engine_swap_from(tbe_engine* engine,
                                tbe_status (*open)(void* user, const tbe_model** model), void* user,
                                int64_t* version) {
  return GiveVersion(engine, version, [&](Engine& self) -> absl::StatusOr<int64_t> {
    TBE_REQUIRE(open);
    return self.SwapFrom([&]() -> absl::StatusOr<Model> {
      const tbe_model* model = nullptr;
      if (const tbe_status status = open(user, &model); status != TBE_OK) {
        return absl::Status(static_cast<absl::StatusCode>(status), tbe_last_error());
      }
      if (model == nullptr) return InvalidArgument("`open` gave no model");
      return model->model;
    });
  });
}

tbe_status tbe_engine_update(tbe_engine* engine, const tbe_row_change* changes, int64_t count,
                             int64_t* version) {
  return GiveVersion(engine, version, [&](Engine& self) -> absl::StatusOr<int64_t> {
    TBE_ASSIGN_OR_RETURN(const std::vector<RowChange> batch, ToBatch(changes, count));
    return self.Update(batch);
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
  return Create(model, [&]() -> absl::StatusOr<tbe_model> {
    TBE_REQUIRE(engine);
    return tbe_model{engine->engine->model()};
  });
}

tbe_status tbe_engine_stream_model(const tbe_engine* engine, tbe_model** model) {
  return Create(model, [&]() -> absl::StatusOr<tbe_model> {
    TBE_REQUIRE(engine);
    const int64_t version = engine->engine->version();  // first, so that no change goes unseen
    const Model served = engine->engine->model();
    std::vector<Table> tables;
    for (const Table& table : served.tables()) {
      TBE_ASSIGN_OR_RETURN(tables.emplace_back(), Streamed({engine->engine, version, table}));
    }
    TBE_ASSIGN_OR_RETURN(Model streamed, served.WithTables(std::move(tables)));
    return tbe_model{std::move(streamed)};
  });
}

}  // extern "C"
}  // namespace tbe::capi
