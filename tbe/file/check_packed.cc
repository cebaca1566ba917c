#include "tbe/file/check_packed.h"

#include <algorithm>
#include <cmath>
#include <vector>

#include "tbe/model.h"
#include "tbe/quant/scalar.h"
#include "tbe/status_macros.h"

namespace tbe {
namespace {

constexpr char kAdvice[] =
    ". Are its format and its producer right? tbe's rows begin with their scale and bias, and "
    "`tbe import --from=pytorch` takes rows that end in them, given --dim if int8 rows end in fp16";

// Returns the number of the `i`th of `count` rows that are spread from the first to the last.
uint32_t SpreadRow(const TableLayout& layout, int64_t i, int64_t count) {
  return count == layout.rows ? i : i * (layout.rows - 1) / (count - 1);
}

// Where a row has its scale and its bias. All its other bytes are codes.
struct HeaderPlace {
  FloatType type;
  int scale_at;
  int bias_at;
};

// The places where the header ends up when one known layout is taken for another.
std::vector<HeaderPlace> MistakenPlaces(const TableLayout& layout) {
  const int end = layout.row_bytes();
  if (layout.format == RowFormat::kInt8F32) {
    return {{FloatType::kF32, end - 8, end - 4},  // PyTorch's rows, as they are
            {FloatType::kF16, 4, 6},              // rows that end in halves, imported as PyTorch's
            {FloatType::kF16, 8, 10}};            // TorchRec's rows, imported as PyTorch's
  }
  return {{FloatType::kF16, end - 4, end - 2},  // PyTorch's rows, as they are
          {FloatType::kF16, 4, 6},              // TorchRec's rows, imported as PyTorch's
          {FloatType::kF32, end - 4, 0}};       // PyTorch's fp32 header, imported as halves
}

// Whether nearly all rows look like a min/max quantizer's, if their header is at `place`. Such a
// row has the least code and the greatest, and a modest range that lies near zero.
bool HasHeadersAt(const TableLayout& layout, const HeaderPlace& place) {
  constexpr int64_t kRowsToRead = 64;
  constexpr int kRowsForProof = 4;  // at most about one row of random bytes in seven looks so
  constexpr float kLargestScale = 16;
  const int width = SizeOf(place.type);
  if (std::max(place.scale_at, place.bias_at) + width > layout.row_bytes()) return false;
  const int bits = TraitsOf(layout.format).bits;
  const int max_code = (1 << bits) - 1;
  const int64_t count = std::min(layout.rows, kRowsToRead);
  int alike = 0;
  int unlike = 0;
  for (int64_t i = 0; i < count; ++i) {
    const uint8_t* row = layout.row(SpreadRow(layout, i, count));
    int least = max_code;
    int greatest = 0;
    for (int bit = 0; bit < layout.row_bytes() * 8; bit += bits) {
      const auto is_in = [&](int field) { return bit / 8 >= field && bit / 8 < field + width; };
      if (is_in(place.scale_at) || is_in(place.bias_at)) continue;
      const int code = (row[bit / 8] >> (bit % 8)) & max_code;
      least = std::min(least, code);
      greatest = std::max(greatest, code);
    }
    if (greatest == 0) continue;  // a constant row tells nothing
    const float scale = LoadFloat(place.type, row + place.scale_at, 0);
    const float bias = LoadFloat(place.type, row + place.bias_at, 0);
    const bool is_modest = scale > 0 && scale < kLargestScale &&
                           std::abs(bias) <= 2 * scale * static_cast<float>(max_code);
    ++(is_modest && least == 0 && greatest == max_code ? alike : unlike);
  }
  return alike >= kRowsForProof && alike >= 7 * unlike;
}

}  // namespace

absl::Status CheckPackedRows(const TableLayout& layout, int64_t first_row) {
  constexpr int64_t kBytesReadWhole = int64_t{64} << 20;
  constexpr int64_t kSampleRows = 1 << 14;
  TBE_RETURN_IF_ERROR(CheckShape(layout));
  if (layout.data == nullptr && layout.rows != 0) return InvalidArgument("its rows are null");
  if (!IsInteger(layout.format)) return absl::OkStatus();
  const int64_t count =
      layout.bytes() <= kBytesReadWhole ? layout.rows : std::min(layout.rows, kSampleRows);
  bool all_positive = true;
  for (int64_t i = 0; i < count; ++i) {
    const uint32_t row = SpreadRow(layout, i, count);
    const RowHeader header = LoadHeader(layout.format, layout.row(row));
    if (!std::isfinite(header.scale) || !std::isfinite(header.bias)) {
      return InvalidArgument("row ", first_row + row, " has the scale ", header.scale,
                             " and the bias ", header.bias, kAdvice);
    }
    all_positive = all_positive && header.scale > 0;
  }
  // Codes that are read as a header are finite in most rows, so a small table can get this far. But
  // half of them make a negative scale, which a quantizer gives only to a constant row.
  const FloatType type = layout.format == RowFormat::kInt8F32 ? FloatType::kF32 : FloatType::kF16;
  if (all_positive || HasHeadersAt(layout, {type, 0, SizeOf(type)})) return absl::OkStatus();
  for (const HeaderPlace& place : MistakenPlaces(layout)) {
    if (HasHeadersAt(layout, place)) {
      return InvalidArgument("its rows have their scale and bias in another place", kAdvice);
    }
  }
  return absl::OkStatus();
}

}  // namespace tbe
