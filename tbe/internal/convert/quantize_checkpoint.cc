// This file implements QuantizeCheckpoint.
#include <algorithm>
#include <deque>
#include <utility>
#include <vector>

#include "absl/strings/match.h"
#include "tbe/file/convert.h"
#include "tbe/internal/convert/budget.h"
#include "tbe/internal/convert/conversion.h"
#include "tbe/internal/convert/table_names.h"
#include "tbe/internal/convert/tensor_quantizer.h"
#include "tbe/internal/file/file_kind.h"
#include "tbe/internal/util/exceptions.h"
#include "tbe/status_macros.h"

namespace tbe {
namespace {

bool IsFloatMatrix(const TensorInfo& tensor) {
  return tensor.shape.size() == 2 && (FloatTypeOf(tensor.dtype) || tensor.dtype == "F64");
}

// Returns whether a matrix that the quantizer cannot take seems to be a table all the same, so that
// leaving it out would lose part of the model. A matrix of bytes seems so only if the user selects
// tensors.
bool SeemsToBeATable(const TensorInfo& matrix, const ConvertOptions& options) {
  const bool is_bytes = matrix.dtype == "U8" || matrix.dtype == "I8";
  return absl::StartsWith(matrix.dtype, "F") || (is_bytes && options.select);
}

absl::StatusOr<std::vector<const CheckpointTensor*>> FindTables(const ConvertOptions& options,
                                                                Conversion& conversion) {
  std::vector<const CheckpointTensor*> tables;
  for (const auto& [key, tensor] : conversion.checkpoint().tensors) {
    if (tensor.shape.size() != 2) {
      conversion.LeaveOut(tensor, "not 2-D");
    } else if (tensor.shape[1] == 0) {
      conversion.LeaveOut(tensor, "no columns");
    } else if (IsFloatMatrix(tensor)) {
      if (conversion.Selects(tensor)) tables.push_back(&tensor);
    } else if (!SeemsToBeATable(tensor, options)) {
      conversion.LeaveOut(tensor, "not F64, F32, F16 or BF16");
    } else if (conversion.Selects(tensor)) {
      return InvalidArgument(
          "tensor ", Quoted(key), " is ", tensor.Describe(),
          ", but only F64, F32, F16 and BF16 can be quantized. Convert it, import it if it is "
          "packed rows, or leave it out with --tables");
    }
  }
  return tables;
}

// Other matrices beside TorchRec's tables are most likely the weights of dense layers.
void NoteDenseLayers(const std::vector<const CheckpointTensor*>& tables, ConvertReport& report) {
  const auto is_torchrecs = [](const CheckpointTensor* tensor) {
    return TorchRecKey::Parse(tensor->name).has_value();
  };
  const auto other = std::find_if_not(tables.begin(), tables.end(), is_torchrecs);
  if (other == tables.end() || std::none_of(tables.begin(), tables.end(), is_torchrecs)) return;
  report.notes.push_back(absl::StrCat(
      Quoted((*other)->name),
      " has become a table, although it is none of TorchRec's. To leave out dense layers, select "
      "the tables, as with --tables=embedding"));
}

// Adds a table whose rows cannot be read yet, because a budget may still change its format.
absl::Status AddOutline(const std::string& name, const QuantizeFileOptions& options,
                        Conversion& conversion) {
  const CheckpointTensor& tensor = conversion.TensorOf(name);
  const bool is_open = options.budget && !options.format.For(name);
  TBE_ASSIGN_OR_RETURN(const RowFormat format,
                       is_open ? RowFormat::kFp32 : conversion.FormatOf(name));
  TBE_ASSIGN_OR_RETURN(const TableLayout layout,
                       Conversion::LayoutOf(tensor, format, tensor.shape[1]));
  conversion.Add(name, layout, tensor.bytes, [](int64_t, int64_t, uint8_t*) {
    return absl::InternalError("its rows were read before it had a quantizer");
  });
  return absl::OkStatus();
}

// A budget reads the whole checkpoint before the writer looks at the output, so this looks first.
absl::Status CheckOutput(const std::string& output, const QuantizeFileOptions& options) {
  if (!options.requests.empty()) TBE_RETURN_IF_ERROR(CheckNotAnInput(output, {options.requests}));
  return options.force ? absl::OkStatus() : CheckReplaceable(output, FileKind::kModel);
}

absl::StatusOr<ConvertReport> Quantize(const std::string& input, const std::string& output,
                                       const QuantizeFileOptions& options) {
  TBE_RETURN_IF_ERROR(CheckBudgetOptions(options));
  TBE_ASSIGN_OR_RETURN(Conversion conversion, Conversion::Open(input, output, options));
  if (options.budget) TBE_RETURN_IF_ERROR(CheckOutput(output, options));
  TBE_ASSIGN_OR_RETURN(const auto tensors, FindTables(options, conversion));
  TBE_ASSIGN_OR_RETURN(const std::vector<std::string> names,
                       conversion.NameTables(tensors, options.short_names, IsFloatMatrix));
  for (const std::string& name : names) {
    TBE_RETURN_IF_ERROR(Within(AddOutline(name, options, conversion), "table ", Quoted(name)));
  }
  TBE_ASSIGN_OR_RETURN(const Model outline, conversion.MakeModel());
  TBE_ASSIGN_OR_RETURN(const FittedModel fitted, options.budget
                                                     ? FitBudget(outline, conversion, options)
                                                     : FittedModel{outline});

  std::vector<Table> tables(fitted.model.tables().begin(), fitted.model.tables().end());
  std::deque<TensorQuantizer> quantizers;
  for (Table& table : tables) {
    TensorQuantizer& quantizer = quantizers.emplace_back(conversion.TensorOf(table.name),
                                                         table.layout.format, options.method);
    table.read = [&quantizer](int64_t first, int64_t count, uint8_t* out) {
      return quantizer.Fill(first, count, out);
    };
  }
  TBE_ASSIGN_OR_RETURN(const Model model, fitted.model.WithTables(std::move(tables)));
  TBE_ASSIGN_OR_RETURN(ConvertReport report, conversion.Write(model));
  for (ConvertedTable& table : report.tables) {
    const int index = *model.Find(table.name);
    table.error = quantizers[index].error();
    if (fitted.requested_errors.empty()) continue;
    table.requested_error = fitted.requested_errors[index];
  }
  if (!options.select) NoteDenseLayers(tensors, report);
  report.notes.insert(report.notes.end(), fitted.notes.begin(), fitted.notes.end());
  return report;
}

}  // namespace

absl::StatusOr<ConvertReport> QuantizeCheckpoint(const std::string& input,
                                                 const std::string& output,
                                                 const QuantizeFileOptions& options) {
  return CatchExceptions([&] { return Quantize(input, output, options); });
}

}  // namespace tbe
