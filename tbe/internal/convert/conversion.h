// This file declares the steps that quantizing a checkpoint and importing one have in common.
#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "tbe/file/convert.h"
#include "tbe/internal/convert/checkpoint.h"
#include "tbe/status_macros.h"

namespace tbe {

// A Conversion collects the tables that a checkpoint yields and the tensors that are left out. It
// then writes the model, and returns the report. Its steps are Open, NameTables, Add for each
// table, MakeModel and Write.
class Conversion {
 public:
  // Opens the checkpoint, and refuses an `output` that is one of the inputs. `options` must outlive
  // the conversion.
  static absl::StatusOr<Conversion> Open(const std::string& input, const std::string& output,
                                         const ConvertOptions& options);

  const Checkpoint& checkpoint() const { return checkpoint_; }

  // Returns whether the options select the tensor. If they do not, it is recorded as left out.
  bool Selects(const TensorInfo& tensor);

  void LeaveOut(const TensorInfo& tensor, const std::string& cause);

  // Returns a name for each of the tensors that are to become tables, and checks the names in the
  // options' formats. If `short_names` is set, a TorchRec table gets its short name, unless another
  // tensor of the checkpoint for which `is_table` holds has the same one.
  absl::StatusOr<std::vector<std::string>> NameTables(
      const std::vector<const CheckpointTensor*>& tensors, bool short_names,
      absl::FunctionRef<bool(const TensorInfo&)> is_table);

  // Refuses a setting for a name that NameTables has not given.
  template <typename T>
  absl::Status CheckNames(const std::map<std::string, T>& setting, absl::string_view what) const {
    for (const auto& [name, value] : setting) TBE_RETURN_IF_ERROR(CheckName(name, what));
    return absl::OkStatus();
  }

  // Returns the tensor of the table that NameTables has given this name.
  const CheckpointTensor& TensorOf(const std::string& table) const { return *tensors_.at(table); }

  absl::StatusOr<RowFormat> FormatOf(const std::string& table) const;

  // Returns the layout, without padding, of the table that a 2-D tensor becomes.
  static absl::StatusOr<TableLayout> LayoutOf(const TensorInfo& tensor, RowFormat format,
                                              int64_t dim);

  // Adds a table. While the model is written, `read` produces its rows, as Table::read does.
  // Several threads call it at once, and ask for each row once.
  void Add(const std::string& name, const TableLayout& layout, int64_t input_bytes,
           decltype(Table::read) read);

  // Makes a model of the tables, with their remaps, the features and the metadata. It reads no row.
  absl::StatusOr<Model> MakeModel();

  // Writes the model that MakeModel has made, or one that differs from it in its tables' formats.
  // The report lists the tables in the order in which they were added.
  absl::StatusOr<ConvertReport> Write(const Model& model);

 private:
  Conversion(std::string input, std::string output, const ConvertOptions& options,
             Checkpoint checkpoint);

  absl::Status CheckName(const std::string& name, absl::string_view what) const;
  absl::Status AddRemaps();
  absl::Status AddManagedKeys();
  absl::Status AddDefaultRows();
  Metadata MergedMetadata();
  absl::Status ExplainNoTables() const;

  std::string input_;
  std::string output_;
  const ConvertOptions& options_;
  Checkpoint checkpoint_;
  std::map<std::string, const CheckpointTensor*> tensors_;  // These are by the tables' names.
  std::map<std::string, Table> tables_;
  ConvertReport report_;
  int unselected_ = 0;
};

}  // namespace tbe
