// What quantizing and importing a checkpoint have in common.
#pragma once

#include <cstdint>
#include <set>
#include <string>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "tbe/file/convert.h"
#include "tbe/internal/convert/checkpoint.h"
#include "tbe/internal/file/model_writer.h"
#include "tbe/status_macros.h"

namespace tbe {

// Collects the tables that a checkpoint gives, and writes them.
class Conversion {
 public:
  // `options` must outlive the conversion.
  explicit Conversion(const ConvertOptions& options) : options_(options) {}

  // Whether the options select the tensor. If not, it is left out.
  bool Selects(const FileTensor& tensor);

  void LeaveOut(const FileTensor& tensor, const std::string& cause);

  // The layout, without padding, of the table that a 2-D tensor gives.
  static absl::StatusOr<TableLayout> LayoutOf(const FileTensor& tensor, RowFormat format,
                                              int64_t dim);

  // Refuses a setting for a name that is not among `tables`.
  template <typename T>
  static absl::Status CheckNames(const ByTable<T>& setting, absl::string_view what,
                                 const std::set<std::string>& tables) {
    for (const auto& [name, value] : setting.named) {
      if (tables.count(name) != 0) continue;
      return InvalidArgument("a ", what, " is given for ", Quoted(name), ", which is no table");
    }
    return absl::OkStatus();
  }

  absl::StatusOr<RowFormat> FormatOf(const std::string& table) const;

  void Add(TableSource source, int64_t input_bytes);

  // The report's tables are in the order in which they were added.
  absl::StatusOr<ConvertReport> Write(const Checkpoint& input, const std::string& output) &&;

 private:
  absl::Status AddRemaps();
  absl::Status ExplainNoTables() const;

  const ConvertOptions& options_;
  std::vector<TableSource> sources_;
  ConvertReport report_;
  int unselected_ = 0;
};

// Reads `count` rows of a 2-D tensor from row `first` on, a few at a time so that they stay in
// cache, and hands them to `take` with the number of the first of them. It fails if the file has
// been written to since it was opened, as a trainer that saves its next checkpoint would do.
absl::Status ReadRows(
    const FileTensor& tensor, int64_t first, int64_t count,
    absl::FunctionRef<absl::Status(int64_t first, int64_t count, const uint8_t* rows)> take);

}  // namespace tbe
