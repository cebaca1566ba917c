// This file has the functions on formats and float types that only the host needs.
#include "tbe/quant/format.h"

#include <string>
#include <utility>

#include "absl/strings/ascii.h"
#include "quant/octets.h"

namespace tbe {

// Rows are padded to whole octets where that costs at most a third more memory. Rows for which it
// costs more are so narrow that reading them unaligned takes only a few more loads.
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
  if (format == RowFormat::kFp8) return FloatType::kF8;
  for (const FloatType type : kFloatTypes) {
    const char* name = TraitsOf(type).name;
    if (format ? format == ParseRowFormat(name) : absl::AsciiStrToLower(std::string(text)) == name)
      return type;
  }
  return std::nullopt;
}

}  // namespace tbe
