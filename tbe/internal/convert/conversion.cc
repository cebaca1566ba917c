#include "tbe/internal/convert/conversion.h"

#include <algorithm>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "tbe/internal/convert/managed_collisions.h"
#include "tbe/internal/convert/table_names.h"
#include "tbe/internal/file/file_kind.h"
#include "tbe/internal/file/model_writer.h"
#include "tbe/internal/lookup/validate.h"
#include "tbe/remap.h"
#include "tbe/status_macros.h"

namespace tbe {
namespace {

absl::StatusOr<Table> WithRemap(Table table, const FileTensor& remap) {
  const bool is_hash = remap.shape.size() == 2 && remap.shape[1] == 2;
  if (!remap.HoldsIntegers() || (remap.shape.size() != 1 && !is_hash)) {
    return InvalidArgument("the remap of ", Quoted(table.name), " is ", remap.Describe(),
                           ", not integers of shape [ids] or [pairs, 2]");
  }
  TBE_ASSIGN_OR_RETURN(const Integers integers, remap.ReadIntegers(/*has_keys=*/is_hash));
  return is_hash ? WithHashRemap(std::move(table), integers.values)
                 : WithArrayRemap(std::move(table), integers.values);
}

}  // namespace

Conversion::Conversion(std::string input, std::string output, const ConvertOptions& options,
                       Checkpoint checkpoint)
    : input_(std::move(input)),
      output_(std::move(output)),
      options_(options),
      checkpoint_(std::move(checkpoint)) {
  report_.shards = checkpoint_.shards;
  report_.notes = checkpoint_.notes;
}

absl::StatusOr<Conversion> Conversion::Open(const std::string& input, const std::string& output,
                                            const ConvertOptions& options) {
  TBE_RETURN_IF_ERROR(CheckMetadata(options.metadata));
  TBE_ASSIGN_OR_RETURN(Checkpoint checkpoint,
                       options.tensors.empty()
                           ? Checkpoint::Open(input, options.shards)
                           : Within(Checkpoint::FromList(options.tensors), Quoted(input)));
  TBE_RETURN_IF_ERROR(CheckNotAnInput(output, checkpoint.paths));
  if (!options.remaps.empty()) TBE_RETURN_IF_ERROR(CheckNotAnInput(output, {options.remaps}));
  return Conversion(input, output, options, std::move(checkpoint));
}

bool Conversion::Selects(const TensorInfo& tensor) {
  if (!options_.select || options_.select(tensor.name)) return true;
  LeaveOut(tensor, "not selected");
  ++unselected_;
  return false;
}

void Conversion::LeaveOut(const TensorInfo& tensor, const std::string& cause) {
  report_.left_out.push_back({tensor.name, absl::StrCat(tensor.Describe(), ", ", cause), cause});
}

absl::StatusOr<std::vector<std::string>> Conversion::NameTables(
    const std::vector<const CheckpointTensor*>& tensors, bool short_names,
    absl::FunctionRef<bool(const TensorInfo&)> is_table) {
  if (tensors.empty()) return Within(ExplainNoTables(), Quoted(input_));
  // Names are counted over the whole checkpoint, so that a table's name does not depend on what is
  // selected.
  std::map<absl::string_view, int> uses;
  for (const auto& [key, tensor] : checkpoint_.tensors) {
    const std::optional<TorchRecKey> parts = TorchRecKey::Parse(key);
    if (parts && is_table(tensor)) ++uses[parts->short_name];
  }
  std::vector<std::string> names;
  std::map<std::string, std::string> unused = options_.rename;
  for (const CheckpointTensor* tensor : tensors) {
    std::string& name = names.emplace_back(tensor->name);
    if (const auto parts = TorchRecKey::Parse(tensor->name); parts && short_names) {
      name = std::string(uses[parts->short_name] <= 1 ? parts->short_name : parts->full_name);
    }
    auto renamed = unused.extract(tensor->name);
    if (!renamed) renamed = unused.extract(name);
    if (renamed && renamed.mapped().empty()) {
      return InvalidArgument("the new name of ", Quoted(name), " is empty");
    }
    if (renamed) name = renamed.mapped();
    if (!tensors_.emplace(name, tensor).second) {
      return InvalidArgument("two tables are named ", Quoted(name));
    }
  }
  if (!unused.empty()) {
    const std::string& name = unused.begin()->first;
    TBE_RETURN_IF_ERROR(CheckName(name, "new name"));
    return InvalidArgument("a new name is given for ", Quoted(name), ", which has another already");
  }
  TBE_RETURN_IF_ERROR(CheckNames(options_.format.named, "format"));
  return names;
}

absl::Status Conversion::CheckName(const std::string& name, absl::string_view what) const {
  if (tensors_.count(name) != 0) return absl::OkStatus();
  std::string hint;
  for (const auto& [table, tensor] : tensors_) {
    const std::optional<TorchRecKey> parts = TorchRecKey::Parse(tensor->name);
    if (tensor->name != name && !(parts && parts->short_name == name)) continue;
    hint = absl::StrCat(". The model names that table ", Quoted(table));
  }
  return InvalidArgument("a ", what, " is given for ", Quoted(name), ", which is no table", hint);
}

absl::StatusOr<TableLayout> Conversion::LayoutOf(const TensorInfo& tensor, RowFormat format,
                                                 int64_t dim) {
  if (dim < 1 || dim > kMaxDim) {
    return InvalidArgument("dim ", dim, " is outside 1 to ", kMaxDim,
                           ". If it is no table, leave it out with --tables");
  }
  const auto columns = static_cast<int>(dim);
  const TableLayout layout = {nullptr, tensor.shape[0], columns, RowBytes(format, columns), format};
  TBE_RETURN_IF_ERROR(CheckShape(layout));
  return layout;
}

absl::StatusOr<RowFormat> Conversion::FormatOf(const std::string& table) const {
  const std::optional<RowFormat> format = options_.format.For(table);
  if (!format || TraitsOf(*format).bits == 0) return InvalidArgument("no format is given for it");
  return *format;
}

void Conversion::Add(const std::string& name, const TableLayout& layout, int64_t input_bytes,
                     decltype(Table::read) read) {
  const CheckpointTensor& tensor = TensorOf(name);
  report_.tables.push_back(
      {name, layout, input_bytes, {}, tensor.name, static_cast<int64_t>(tensor.parts.size())});
  tables_.emplace(name, Table{name, layout}).first->second.read = std::move(read);
}

absl::Status Conversion::ExplainNoTables() const {
  constexpr size_t kExamples = 5;
  const std::vector<LeftOutTensor>& tensors = report_.left_out;
  std::string message = absl::StrCat("it gives no tables: it has ", tensors.size(), " tensors");
  if (unselected_ != 0) absl::StrAppend(&message, ", of which ", unselected_, " are not selected");
  for (size_t i = 0; i < std::min(tensors.size(), kExamples); ++i) {
    absl::StrAppend(&message, "\n  left out ", Quoted(tensors[i].key), ": ", tensors[i].reason);
  }
  return InvalidArgument(message, tensors.size() > kExamples ? "\n  ..." : "");
}

absl::Status Conversion::AddRemaps() {
  TBE_ASSIGN_OR_RETURN(const Safetensors remaps, OpenWhole(options_.remaps));
  if (remaps.tensors.empty()) return InvalidArgument(Quoted(options_.remaps), " has no remaps");
  for (const FileTensor& remap : remaps.tensors) {
    TBE_RETURN_IF_ERROR(CheckName(remap.name, "remap"));
    Table& table = tables_.at(remap.name);
    TBE_ASSIGN_OR_RETURN(table, WithRemap(table, remap));
  }
  return absl::OkStatus();
}

absl::Status Conversion::AddManagedKeys() {
  bool has_managers = false;
  for (auto& [name, table] : tables_) {
    const std::string manager = FindManager(checkpoint_, TensorOf(name).name);
    if (manager.empty()) continue;
    has_managers = true;
    const bool has_remap = table.layout.remap.kind != Remap::Kind::kNone;
    if (options_.managed_collisions) {
      if (has_remap) return InvalidArgument("table ", Quoted(name), " has a manager and a remap");
      TBE_ASSIGN_OR_RETURN(table, WithManagedKeys(table, checkpoint_, manager, report_.notes));
    } else if (!has_remap) {
      report_.notes.push_back(absl::StrCat(
          "table ", Quoted(name),
          " has managed collisions, so its ids are the rows that its manager gives out. To look "
          "it up by its keys, pass --managed_collisions"));
    }
  }
  if (has_managers || !options_.managed_collisions) return absl::OkStatus();
  return InvalidArgument(
      "--managed_collisions is given, but none of the tables has managed collisions");
}

absl::Status Conversion::AddDefaultRows() {
  TBE_RETURN_IF_ERROR(CheckNames(options_.default_rows, "default row"));
  for (const auto& [name, row] : options_.default_rows) {
    Table& table = tables_.at(name);
    TBE_ASSIGN_OR_RETURN(table, WithDefaultRow(table, row));
  }
  return absl::OkStatus();
}

// The user has not asked for the checkpoint's own entries, so one that a model cannot store is only
// left out.
Metadata Conversion::MergedMetadata() {
  Metadata merged = options_.metadata;
  int64_t bytes = 0;
  for (const auto& [key, value] : merged) bytes += static_cast<int64_t>(key.size() + value.size());
  std::vector<absl::string_view> left_out;
  for (const auto& [key, value] : checkpoint_.metadata) {
    if (merged.count(key) != 0) continue;
    const auto more = static_cast<int64_t>(key.size() + (value ? value->size() : 0));
    if (value && merged.size() < kMaxMetadataKeys && bytes + more <= kMaxMetadataBytes &&
        CheckMetadata({{key, *value}}).ok()) {
      merged.emplace(key, *value);
      bytes += more;
    } else {
      left_out.emplace_back(key);
    }
  }
  if (!left_out.empty()) {
    report_.notes.push_back(absl::StrCat(
        "the checkpoint's metadata ", Quoted(left_out.front()),
        left_out.size() > 1 ? absl::StrCat(" and ", left_out.size() - 1, " more keys are") : " is",
        " left out, because the shards differ in it or a model cannot store it"));
  }
  return merged;
}

absl::StatusOr<Model> Conversion::MakeModel() {
  if (!options_.remaps.empty()) TBE_RETURN_IF_ERROR(AddRemaps());
  TBE_RETURN_IF_ERROR(AddManagedKeys());
  TBE_RETURN_IF_ERROR(AddDefaultRows());
  std::vector<Table> in_byte_order;  // This becomes the model's given order.
  in_byte_order.reserve(tables_.size());
  for (auto& [name, table] : tables_) in_byte_order.push_back(std::move(table));
  TBE_ASSIGN_OR_RETURN(Model model, Model::FromTables(std::move(in_byte_order)));
  TBE_ASSIGN_OR_RETURN(model, model.WithFeatures(options_.features));
  return model.WithMetadata(MergedMetadata());
}

absl::StatusOr<ConvertReport> Conversion::Write(const Model& model) {
  for (ConvertedTable& table : report_.tables) {
    table.layout = model.tables()[*model.Find(table.name)].layout;
    table.layout.remap.data = nullptr;
  }
  TBE_ASSIGN_OR_RETURN(report_.file_bytes, ModelFileBytes(model));
  TBE_RETURN_IF_ERROR(
      WriteModelFile(model, output_, options_.force, options_.threads, options_.progress));
  return report_;
}

}  // namespace tbe
