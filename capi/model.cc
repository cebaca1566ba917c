// These are the C functions for tables and models.
#include <chrono>
#include <vector>

#include "capi/boundary.h"
#include "capi/feature.h"
#include "tbe/cuda/engine.h"
#include "tbe/cuda/quantize.h"
#include "tbe/file/check_packed.h"
#include "tbe/file/quantize_table.h"
#include "tbe/remap.h"
#include "tbe/status_macros.h"

struct tbe_table {
  tbe::Table table;
  bool is_borrowed = false;  // The library has not packed these rows, so it must check them.
};

namespace tbe::capi {
namespace {

static_assert(TBE_REMAP_ARRAY == static_cast<int>(Remap::Kind::kArray) &&
              TBE_REMAP_HASH == static_cast<int>(Remap::Kind::kHash) &&
              TBE_SEARCH == static_cast<int>(QuantizeMethod::kSearch));

tbe_status SetRemap(tbe_table* table, decltype(WithKeys)* with, const tbe_indices& indices) {
  return Guard([&]() -> absl::Status {
    TBE_REQUIRE(table);
    TBE_ASSIGN_OR_RETURN(table->table, with(table->table, ToSpan(indices)));
    return absl::OkStatus();
  });
}

absl::StatusOr<LoadOptions> ToLoadOptions(const tbe_load_options* options) {
  TBE_ASSIGN_OR_RETURN(const auto given, OptionsOrDefaults(options));
  if (given.remote_deadline_ms < 0 || given.remote_cache_bytes < TBE_NO_CACHE) {
    return InvalidArgument("`remote_deadline_ms` or `remote_cache_bytes` is negative");
  }
  LoadOptions how;
  how.verify = given.skip_verify == 0;
  how.map = given.map != 0;
  how.stream = given.stream != 0;
  how.threads = given.threads;
  TBE_ASSIGN_OR_RETURN(how.allocator, ToAllocator(given.allocator));
  if (given.remote_deadline_ms != 0) {
    how.remote_deadline = std::chrono::milliseconds(given.remote_deadline_ms);
  }
  if (given.remote_cache_bytes != 0) {
    how.remote_cache_bytes =
        given.remote_cache_bytes == TBE_NO_CACHE ? 0 : given.remote_cache_bytes;
  }
  return how;
}

absl::StatusOr<std::vector<Table>> ToTables(tbe_table* const* tables, int32_t count) {
  if (count < 1 || count > kMaxTables) {
    return InvalidArgument("a model has 1 to ", kMaxTables, " tables, not ", count);
  }
  TBE_REQUIRE(tables);
  std::vector<Table> list;
  for (int i = 0; i < count; ++i) {
    if (tables[i] == nullptr) return InvalidArgument("table ", i, " is null");
    const Table& table = list.emplace_back(tables[i]->table);
    if (!tables[i]->is_borrowed || table.gpu) continue;
    TBE_RETURN_IF_ERROR(Within(CheckPackedRows(table.layout), "table ", Quoted(table.name)));
  }
  return list;
}

absl::StatusOr<const Table*> TableAt(const tbe_model* model, int32_t index) {
  TBE_REQUIRE(model);
  const int32_t count = tbe_model_table_count(model);
  if (index >= 0 && index < count) return &model->model.tables()[index];
  return InvalidArgument("a model of ", count, " tables has no table ", index);
}

}  // namespace

// A function with C linkage is the same function in every namespace, so these can be defined here.
extern "C" {

const char* tbe_format_name(tbe_format format) {
  const std::optional<RowFormat> known = KnownFormat(format);
  return known ? TraitsOf(*known).name : nullptr;
}

tbe_format tbe_format_named(const char* name) {
  std::optional<RowFormat> format;
  Guard([&] {
    if (name != nullptr) format = ParseRowFormat(name);
    return absl::OkStatus();
  });
  return format ? FromFormat(*format) : 0;
}

int32_t tbe_row_bytes(tbe_format format, int32_t dim) {
  const std::optional<RowFormat> known = KnownFormat(format);
  return known && dim >= 1 && dim <= kMaxDim ? RowBytes(*known, dim) : 0;
}

int32_t tbe_gpu_stride(tbe_format format, int32_t dim) {
  return tbe_row_bytes(format, dim) != 0 ? GpuStride(*KnownFormat(format), dim) : 0;
}

tbe_status tbe_table_borrow(const char* name, const tbe_layout* layout, tbe_table** table) {
  return Create(table, [&]() -> absl::StatusOr<tbe_table> {
    TBE_REQUIRE(name);
    TBE_ASSIGN_OR_RETURN(const tbe_layout given, ReadStruct(layout, "layout"));
    TBE_ASSIGN_OR_RETURN(const RowFormat format, ToFormat(given.format));
    TBE_ASSIGN_OR_RETURN(const Remap::Kind kind,
                         ToEnum(given.remap_kind, Remap::Kind::kHash, "kind of remap"));
    const int32_t stride =
        given.stride != 0 ? given.stride : tbe_row_bytes(given.format, given.dim);
    const Remap remap = {kind, given.remap_size, given.remap_data};
    const auto* data = static_cast<const uint8_t*>(given.data);
    Table borrowed = {name, {data, given.rows, given.dim, stride, format, remap}};
    if (given.on_gpu != 0) borrowed.gpu = given.gpu;
    if (given.has_default_row != 0) {
      TBE_ASSIGN_OR_RETURN(borrowed, WithDefaultRow(borrowed, given.default_row));
    } else if (given.default_row != 0) {
      return InvalidArgument("`default_row` is set, but `has_default_row` is not");
    }
    return tbe_table{std::move(borrowed), /*is_borrowed=*/true};
  });
}

tbe_status tbe_table_quantize(const char* name, const tbe_floats* floats,
                              const tbe_quantize_options* options, tbe_table** table) {
  return Create(table, [&]() -> absl::StatusOr<tbe_table> {
    TBE_REQUIRE(name);
    TBE_ASSIGN_OR_RETURN(const tbe_floats input, ReadStruct(floats, "floats"));
    TBE_ASSIGN_OR_RETURN(const FloatType type, ToFloatType(input.type));
    TBE_ASSIGN_OR_RETURN(const auto given, OptionsOrDefaults(options));
    QuantizeOptions how;
    TBE_ASSIGN_OR_RETURN(how.format, ToFormat(given.format != 0 ? given.format : TBE_INT4));
    TBE_ASSIGN_OR_RETURN(how.method, ToEnum(given.method, QuantizeMethod::kSearch, "method"));
    TBE_ASSIGN_OR_RETURN(how.allocator, ToAllocator(given.allocator));
    how.stride = given.stride;
    how.threads = given.threads;
    const FloatRows rows = {input.data, input.rows, input.dim, type, input.row_stride};
    if (input.on_gpu != 0) {
      if (how.method != QuantizeMethod::kMinMax || given.error != nullptr) {
        return InvalidArgument("a GPU neither searches for ranges nor measures the error");
      }
      const GpuQuantizeOptions where = {how.format, how.stride, input.gpu, input.stream,
                                        how.allocator};
      TBE_ASSIGN_OR_RETURN(Table quantized, QuantizeTableOnGpu(name, rows, where));
      return tbe_table{std::move(quantized)};
    }
    QuantizationError error;
    TBE_ASSIGN_OR_RETURN(Table quantized,
                         QuantizeTable(name, rows, how, given.error != nullptr ? &error : nullptr));
    if (given.error != nullptr) *given.error = FromError(error);
    return tbe_table{std::move(quantized)};
  });
}

tbe_status tbe_table_set_array_remap(tbe_table* table, tbe_indices rows) {
  return SetRemap(table, WithArrayRemap, rows);
}

tbe_status tbe_table_set_hash_remap(tbe_table* table, tbe_indices pairs) {
  return SetRemap(table, WithHashRemap, pairs);
}

tbe_status tbe_table_set_keys(tbe_table* table, tbe_indices keys) {
  return SetRemap(table, WithKeys, keys);
}

tbe_status tbe_table_set_default_row(tbe_table* table, int64_t row) {
  return Guard([&]() -> absl::Status {
    TBE_REQUIRE(table);
    TBE_ASSIGN_OR_RETURN(table->table, WithDefaultRow(table->table, row));
    return absl::OkStatus();
  });
}

void tbe_table_free(tbe_table* table) { delete table; }

tbe_status tbe_model_create(tbe_table* const* tables, int32_t count, tbe_model** model) {
  return Create(model, [&]() -> absl::StatusOr<Model> {
    TBE_ASSIGN_OR_RETURN(std::vector<Table> list, ToTables(tables, count));
    return Model::FromTables(std::move(list));
  });
}

tbe_status tbe_model_with_tables(const tbe_model* model, tbe_table* const* tables, int32_t count,
                                 tbe_model** with_tables) {
  return Create(with_tables, [&]() -> absl::StatusOr<Model> {
    TBE_REQUIRE(model);
    TBE_ASSIGN_OR_RETURN(std::vector<Table> list, ToTables(tables, count));
    return model->model.WithTables(std::move(list));
  });
}

tbe_status tbe_model_with_features(const tbe_model* model, const tbe_feature_spec* features,
                                   int32_t count, tbe_model** with_features) {
  return Create(with_features, [&]() -> absl::StatusOr<Model> {
    TBE_REQUIRE(model);
    TBE_ASSIGN_OR_RETURN(std::vector<Feature> list, ToFeatures(features, count));
    return model->model.WithFeatures(std::move(list));
  });
}

tbe_status tbe_model_with_metadata(const tbe_model* model, const tbe_metadata_entry* entries,
                                   int32_t count, tbe_model** with_metadata) {
  return Create(with_metadata, [&]() -> absl::StatusOr<Model> {
    TBE_REQUIRE(model);
    TBE_ASSIGN_OR_RETURN(Metadata metadata, ToMetadata(entries, count));
    return model->model.WithMetadata(std::move(metadata));
  });
}

int32_t tbe_model_metadata_count(const tbe_model* model) {
  return model != nullptr ? static_cast<int32_t>(model->model.metadata().size()) : 0;
}

tbe_status tbe_model_metadata(const tbe_model* model, int32_t index, tbe_metadata_entry* entry) {
  return Guard([&]() -> absl::Status {
    TBE_REQUIRE(model);
    return GiveEntry(model->model.metadata(), index, entry);
  });
}

tbe_status tbe_model_load(const char* path, const tbe_load_options* options, tbe_model** model) {
  return Create(model, [&]() -> absl::StatusOr<Model> {
    TBE_REQUIRE(path);
    TBE_ASSIGN_OR_RETURN(const LoadOptions how, ToLoadOptions(options));
    return Model::Load(path, how);
  });
}

tbe_status tbe_model_save(const tbe_model* model, const char* path) {
  return tbe_model_save_with_options(model, path, nullptr);
}

tbe_status tbe_model_save_with_options(const tbe_model* model, const char* path,
                                       const tbe_save_options* options) {
  return Guard([&]() -> absl::Status {
    TBE_REQUIRE(model);
    TBE_REQUIRE(path);
    TBE_ASSIGN_OR_RETURN(const SaveOptions how, ToSaveOptions(options));
    return model->model.Save(path, how);
  });
}

tbe_status tbe_model_upload(const tbe_model* model, int32_t gpu, const tbe_allocator* allocator,
                            tbe_model** uploaded) {
  return Create(uploaded, [&]() -> absl::StatusOr<Model> {
    TBE_REQUIRE(model);
    CudaOptions where;
    where.device = gpu;
    TBE_ASSIGN_OR_RETURN(where.allocator,
                         ToAllocator(allocator != nullptr ? *allocator : tbe_allocator{}));
    return CudaEngine::Upload(model->model, where);
  });
}

int32_t tbe_model_table_count(const tbe_model* model) {
  return model != nullptr ? static_cast<int32_t>(model->model.tables().size()) : 0;
}

int32_t tbe_model_find(const tbe_model* model, const char* name) {
  return model != nullptr && name != nullptr ? model->model.Find(name).value_or(-1) : -1;
}

tbe_status tbe_model_match(const tbe_model* model, const char* const* names, int32_t count,
                           int32_t* indices) {
  return Guard([&]() -> absl::Status {
    TBE_REQUIRE(model);
    TBE_REQUIRE(indices);
    TBE_ASSIGN_OR_RETURN(const auto given, ToNames(names, count, "names"));
    TBE_ASSIGN_OR_RETURN(const auto matches, model->model.Match(given));
    for (const std::optional<int>& match : matches) *indices++ = match.value_or(-1);
    return absl::OkStatus();
  });
}

tbe_status tbe_model_table(const tbe_model* model, int32_t index, const char** name,
                           tbe_layout* layout) {
  return Guard([&]() -> absl::Status {
    TBE_REQUIRE(name);
    TBE_ASSIGN_OR_RETURN(const Table* table, TableAt(model, index));
    TBE_ASSIGN_OR_RETURN(*name, FromName(table->name));
    return WriteStruct(FromLayout(table->layout, table->gpu), layout, "layout");
  });
}

int32_t tbe_model_feature_count(const tbe_model* model) {
  return model != nullptr ? static_cast<int32_t>(model->model.features().size()) : 0;
}

tbe_status tbe_model_feature(const tbe_model* model, int32_t index, tbe_feature_spec* feature) {
  return Guard([&]() -> absl::Status {
    TBE_REQUIRE(model);
    const int32_t count = tbe_model_feature_count(model);
    if (index < 0 || index >= count) {
      return InvalidArgument("a model that stores ", count, " features has no feature ", index);
    }
    TBE_ASSIGN_OR_RETURN(const auto stored, FromFeature(model->model.features()[index]));
    return WriteStruct(stored, feature, "feature");
  });
}

tbe_status tbe_model_check_default_order(const tbe_model* model) {
  return Guard([&]() -> absl::Status {
    TBE_REQUIRE(model);
    return model->model.CheckDefaultOrder();
  });
}

tbe_status tbe_model_share_table(const tbe_model* model, int32_t index, tbe_table** table) {
  return Create(table, [&]() -> absl::StatusOr<tbe_table> {
    TBE_ASSIGN_OR_RETURN(const Table* shared, TableAt(model, index));
    return tbe_table{*shared};
  });
}

void tbe_model_free(tbe_model* model) { delete model; }

}  // extern "C"
}  // namespace tbe::capi
