// This is the C function that converts a checkpoint into a model file.
#include "tbe/file/convert.h"

#include <string>
#include <utility>
#include <vector>

#include "capi/boundary.h"
#include "capi/feature.h"

namespace tbe::capi {
namespace {

absl::Status ReadSettings(const tbe_convert_options& given, ByTable<RowFormat>& format,
                          ByTable<int>& dim) {
  TBE_RETURN_IF_ERROR(CheckArray(given.settings, given.setting_count, kMaxTables, "settings"));
  if (given.format != 0) {
    TBE_ASSIGN_OR_RETURN(format.others, ToFormat(given.format));
  }
  if (given.dim != 0) dim.others = given.dim;
  for (int i = 0; i < given.setting_count; ++i) {
    const tbe_table_setting& setting = given.settings[i];
    if (setting.table == nullptr) return InvalidArgument("setting ", i, " names no table");
    if (setting.format != 0) {
      TBE_ASSIGN_OR_RETURN(format.named[setting.table], ToFormat(setting.format));
    }
    if (setting.dim != 0) dim.named[setting.table] = setting.dim;
  }
  return absl::OkStatus();
}

absl::Status ReadDefaultRows(const tbe_convert_options& given, ConvertOptions& result) {
  TBE_RETURN_IF_ERROR(
      CheckArray(given.default_rows, given.default_row_count, kMaxTables, "default_rows"));
  for (int i = 0; i < given.default_row_count; ++i) {
    const auto [table, row] = given.default_rows[i];
    if (table == nullptr) return InvalidArgument("default row ", i, " names no table");
    if (!result.default_rows.emplace(table, row).second) {
      return InvalidArgument("table ", Quoted(table), " has two default rows");
    }
  }
  return absl::OkStatus();
}

absl::Status ReadRenames(const tbe_convert_options& given, ConvertOptions& result) {
  TBE_RETURN_IF_ERROR(CheckArray(given.renames, given.rename_count, kMaxTables, "renames"));
  for (int i = 0; i < given.rename_count; ++i) {
    const auto [from, to] = given.renames[i];
    if (from == nullptr || to == nullptr) return InvalidArgument("rename ", i, " lacks a name");
    if (!result.rename.emplace(from, to).second) {
      return InvalidArgument("table ", Quoted(from), " has two new names");
    }
  }
  return absl::OkStatus();
}

absl::StatusOr<ListedTensor> ToListedTensor(const tbe_listed_tensor& given) {
  TBE_REQUIRE(given.key);
  TBE_REQUIRE(given.dtype);
  TBE_RETURN_IF_ERROR(CheckArray(given.parts, given.part_count, INT32_MAX, "parts"));
  const auto to_index = [&](const int64_t* values,
                            const char* name) -> absl::StatusOr<std::vector<int64_t>> {
    TBE_RETURN_IF_ERROR(CheckArray(values, given.rank, kMaxTensorRank, name));
    return std::vector<int64_t>(values, values + given.rank);
  };
  ListedTensor tensor = {given.key, given.dtype, {}};
  TBE_ASSIGN_OR_RETURN(tensor.shape, to_index(given.shape, "shape"));
  for (const tbe_tensor_part& part : absl::MakeSpan(given.parts, given.part_count)) {
    TBE_REQUIRE(part.path);
    TBE_ASSIGN_OR_RETURN(const std::vector<int64_t> begin, to_index(part.begin, "begin"));
    TBE_ASSIGN_OR_RETURN(const std::vector<int64_t> shape, to_index(part.shape, "shape"));
    tensor.parts.push_back({begin, shape, part.path, part.file_offset});
  }
  return tensor;
}

absl::StatusOr<ConvertReport> Convert(const char* input, const char* output,
                                      const tbe_convert_options& given) {
  ConvertOptions common;
  ByTable<int> dim;
  TBE_RETURN_IF_ERROR(ReadSettings(given, common.format, dim));
  TBE_RETURN_IF_ERROR(ReadDefaultRows(given, common));
  TBE_ASSIGN_OR_RETURN(common.features, ToFeatures(given.features, given.feature_count));
  TBE_RETURN_IF_ERROR(ReadRenames(given, common));
  TBE_ASSIGN_OR_RETURN(common.metadata, ToMetadata(given.metadata, given.metadata_count));
  TBE_ASSIGN_OR_RETURN(common.tensors, ConvertStructs(given.tensors, given.tensor_count, INT32_MAX,
                                                      "tensors", "tensor ", ToListedTensor));
  common.short_names = given.short_names != 0;
  common.managed_collisions = given.managed_collisions != 0;
  common.shards = given.shards;
  common.threads = given.threads;
  common.force = given.force != 0;
  if (given.remaps != nullptr) common.remaps = given.remaps;
  if (given.select != nullptr) {
    common.select = [&](absl::string_view key) {
      return given.select(given.user, std::string(key).c_str()) != 0;
    };
  }
  if (given.progress != nullptr) {
    common.progress = [&](int64_t done, int64_t total) { given.progress(given.user, done, total); };
  }

  TBE_ASSIGN_OR_RETURN(const auto method, ToEnum(given.method, QuantizeMethod::kSearch, "method"));
  if (given.from == TBE_FROM_FLOATS) {
    if (dim.others || !dim.named.empty()) return InvalidArgument("only packed rows take a dim");
    QuantizeFileOptions options = {std::move(common), method};
    if (given.budget != 0) options.budget = given.budget;
    if (given.requests != nullptr) options.requests = given.requests;
    if (!options.budget && !options.format.others) options.format.others = RowFormat::kInt4;
    return QuantizeCheckpoint(input, output, options);
  }
  if (given.from != TBE_FROM_PYTORCH && given.from != TBE_FROM_TORCHREC) {
    return InvalidArgument("unknown kind of checkpoint ", given.from);
  }
  if (method != QuantizeMethod::kMinMax) return InvalidArgument("only floats take a method");
  if (given.budget != 0 || given.requests != nullptr) {
    return InvalidArgument("only floats take a budget or requests");
  }
  const Producer from = given.from == TBE_FROM_PYTORCH ? Producer::kPyTorch : Producer::kTorchRec;
  return ImportCheckpoint(input, output, {common, from, dim});
}

}  // namespace

extern "C" tbe_status tbe_convert_checkpoint(const char* input, const char* output,
                                             const tbe_convert_options* options) {
  return Guard([&]() -> absl::Status {
    TBE_REQUIRE(input);
    TBE_REQUIRE(output);
    TBE_ASSIGN_OR_RETURN(const auto given, OptionsOrDefaults(options));
    // A bad struct must be refused before the output is replaced.
    if (given.summary != nullptr)
      TBE_RETURN_IF_ERROR(ReadStruct(given.summary, "summary").status());
    TBE_ASSIGN_OR_RETURN(const ConvertReport report, Convert(input, output, given));
    for (const ConvertedTable& table : report.tables) {
      const tbe_quantization_error error = FromError(table.error);
      if (given.converted != nullptr) given.converted(given.user, table.name.c_str(), &error);
      const tbe_converted_table described = {table.name.c_str(),
                                             table.key.c_str(),
                                             table.parts,
                                             table.layout.rows,
                                             table.layout.dim,
                                             FromFormat(table.layout.format),
                                             error,
                                             table.requested_error.value_or(-1)};
      if (given.described != nullptr) given.described(given.user, &described);
    }
    for (const LeftOutTensor& tensor : report.left_out) {
      if (given.left_out == nullptr) break;
      given.left_out(given.user, tensor.key.c_str(), tensor.reason.c_str());
    }
    for (const std::string& note : report.notes) {
      if (given.note != nullptr) given.note(given.user, note.c_str());
    }
    if (given.summary == nullptr) return absl::OkStatus();
    return WriteStruct<tbe_convert_summary>({0, report.shards, report.file_bytes}, given.summary,
                                            "summary");
  });
}

}  // namespace tbe::capi
