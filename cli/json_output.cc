#include "cli/json_output.h"

#include <cmath>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "cli/terminal.h"
#include "tbe/internal/file/json.h"
#include "tbe/internal/file/model_format.h"

namespace tbe::cli {

std::string JsonNumber(float value) {
  return std::isfinite(value) ? FormatFloat(value) : JsonNumber(double{value});
}

std::string JsonNumber(double value) {
  if (std::isfinite(value)) return absl::StrFormat("%.17g", value);
  return std::isnan(value) ? R"("NaN")" : value > 0 ? R"("Infinity")" : R"("-Infinity")";
}

std::string JsonTable(absl::string_view name, const TableLayout& layout) {
  return absl::StrFormat(
      R"({"name": %s, "format": "%s", "rows": %d, "dim": %d, "stride": %d, "bytes": %d, )"
      R"("remap": "%s", "remap_bytes": %d, "default_row": %s})",
      PrintableJson(name), TraitsOf(layout.format).name, layout.rows, layout.dim, layout.stride,
      layout.bytes(), NameOf(layout.remap.kind), layout.remap.bytes(),
      layout.remap.default_row == kNoRow ? "null" : absl::StrCat(layout.remap.default_row));
}

std::string JsonMetadata(const Metadata& metadata) {
  const auto append = [](std::string* out, const Metadata::value_type& entry) {
    absl::StrAppend(out, PrintableJson(entry.first), ": ", PrintableJson(entry.second));
  };
  return absl::StrCat("{", absl::StrJoin(metadata, ", ", append), "}");
}

}  // namespace tbe::cli
