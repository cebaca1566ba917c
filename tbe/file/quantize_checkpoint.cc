// QuantizeCheckpoint.
#include <deque>
#include <mutex>
#include <set>
#include <utility>

#include "tbe/file/conversion.h"
#include "tbe/file/convert.h"
#include "tbe/work.h"

namespace tbe {
namespace {

// Quantizes one tensor, some rows at a time and on any number of threads.
class TensorQuantizer {
 public:
  TensorQuantizer(const FileTensor& tensor, FloatType type, const TableLayout& layout,
                  QuantizeMethod method)
      : tensor_(tensor),
        type_(type),
        dim_(layout.dim),
        encoding_{layout.format, method, layout.stride} {}

  absl::Status Fill(int64_t first, int64_t count, uint8_t* out) {
    QuantizationError error;
    TBE_RETURN_IF_ERROR(
        ReadRows(tensor_, first, count, [&](int64_t row, int64_t rows, const uint8_t* floats) {
          return QuantizeRows({floats, rows, dim_, type_}, encoding_,
                              out + (row - first) * encoding_.stride, row, &error);
        }));
    const std::lock_guard lock(mutex_);
    error_.Add(error);
    return absl::OkStatus();
  }

  const QuantizationError& error() const { return error_; }

 private:
  const FileTensor& tensor_;
  FloatType type_;
  int dim_;
  RowEncoding encoding_;
  std::mutex mutex_;
  QuantizationError error_;
};

absl::StatusOr<ConvertReport> Quantize(const std::string& input, const std::string& output,
                                       const QuantizeFileOptions& options) {
  TBE_ASSIGN_OR_RETURN(const Checkpoint checkpoint, Checkpoint::Open(input));
  Conversion conversion(options);
  std::deque<TensorQuantizer> quantizers;
  std::set<std::string> names;
  const auto add = [&](const FileTensor& tensor, FloatType type) -> absl::Status {
    TBE_ASSIGN_OR_RETURN(const RowFormat format, conversion.FormatOf(tensor.name));
    TBE_ASSIGN_OR_RETURN(const TableLayout layout,
                         Conversion::LayoutOf(tensor, format, tensor.shape[1]));
    TensorQuantizer& quantizer = quantizers.emplace_back(tensor, type, layout, options.method);
    const auto fill = [&quantizer](int64_t first, int64_t count, uint8_t* out) {
      return quantizer.Fill(first, count, out);
    };
    conversion.Add({{tensor.name, layout}, fill}, tensor.bytes);
    names.insert(tensor.name);
    return absl::OkStatus();
  };
  for (const FileTensor& tensor : checkpoint.contents.tensors) {
    const std::optional<FloatType> type = FloatTypeOf(tensor.dtype);
    if (tensor.shape.size() != 2) {
      conversion.LeaveOut(tensor, "not 2-D");
    } else if (!type) {
      conversion.LeaveOut(tensor, "not F32, F16 or BF16");
    } else if (conversion.Selects(tensor)) {
      TBE_RETURN_IF_ERROR(Within(add(tensor, *type), "table ", Quoted(tensor.name)));
    }
  }
  TBE_RETURN_IF_ERROR(Conversion::CheckNames(options.format, "format", names));
  TBE_ASSIGN_OR_RETURN(ConvertReport report, std::move(conversion).Write(checkpoint, output));
  for (size_t i = 0; i < quantizers.size(); ++i) report.tables[i].error = quantizers[i].error();
  return report;
}

}  // namespace

absl::StatusOr<ConvertReport> QuantizeCheckpoint(const std::string& input,
                                                 const std::string& output,
                                                 const QuantizeFileOptions& options) {
  return CatchExceptions([&] { return Quantize(input, output, options); });
}

}  // namespace tbe
