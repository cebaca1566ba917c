#include "tbe/quant/format.h"

#include <string>
#include <utility>

#include "absl/strings/ascii.h"
#include "quant/octets.h"

namespace tbe {

// Rows are padded to whole octets where that costs at most a third more. Those for which it costs
// more are so narrow that reading them unaligned takes few more loads.
int GpuStride(RowFormat format, int dim) {
  const int padded = WholeOctetStride(format, dim);
  return 3 * padded <= 4 * RowBytes(format, dim) ? padded : RowBytes(format, dim);
}

std::optional<RowFormat> ParseRowFormat(std::string_view text) {
  constexpr std::pair<std::string_view, RowFormat> kOtherNames[] = {
      {"f16", RowFormat::kFp16},      {"float16", RowFormat::kFp16}, {"half", RowFormat::kFp16},
      {"bfloat16", RowFormat::kBf16}, {"f32", RowFormat::kFp32},     {"float32", RowFormat::kFp32},
      {"float", RowFormat::kFp32}};
  const std::string name = absl::AsciiStrToLower(std::string(text));
  for (const auto& [other_name, format] : kOtherNames) {
    if (name == other_name) return format;
  }
  return RowFormatNamed(name);
}

std::optional<FloatType> ParseFloatType(std::string_view text) {
  const std::optional<RowFormat> format = ParseRowFormat(text);
  if (format == RowFormat::kFp32) return FloatType::kF32;
  if (format == RowFormat::kFp16) return FloatType::kF16;
  if (format == RowFormat::kBf16) return FloatType::kBf16;
  return std::nullopt;
}

}  // namespace tbe
