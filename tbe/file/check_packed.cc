// This file implements CheckPackedRows. It reads a sample of rows with the header taken from each
// place where some library keeps it, and asks which reading looks most like a quantizer's output.
#include "tbe/file/check_packed.h"

#include <algorithm>
#include <cmath>
#include <vector>

#include "absl/types/span.h"
#include "quant/scalar.h"
#include "tbe/internal/lookup/validate.h"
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

// A HeaderPlace says at which bytes a row has its scale and its bias. All its other bytes are
// codes.
struct HeaderPlace {
  FloatType type;
  int scale_at;
  int bias_at;
};

// Returns the place that the format gives to the header, and then the places where the header is
// when one known layout is mistaken for another. A format without a header has none.
std::vector<HeaderPlace> HeaderPlaces(const TableLayout& layout) {
  const int end = layout.row_bytes();
  switch (TraitsOf(layout.format).scale) {
    case ScaleType::kFp32:
      return {{FloatType::kF32, 0, 4},
              {FloatType::kF32, end - 8, end - 4},  // PyTorch's rows, as they are
              {FloatType::kF16, 4, 6},    // rows that end in fp16 values, imported as PyTorch's
              {FloatType::kF16, 8, 10}};  // TorchRec's rows, imported as PyTorch's
    case ScaleType::kFp16:
      return {{FloatType::kF16, 0, 2},
              {FloatType::kF16, end - 4, end - 2},  // PyTorch's rows, as they are
              {FloatType::kF16, 4, 6},              // TorchRec's rows, imported as PyTorch's
              {FloatType::kF32, end - 4, 0}};       // PyTorch's fp32 header, imported as fp16
    case ScaleType::kNone:
      break;
  }
  return {};
}

// A Fit measures how much a sample of rows looks like the output of a min/max quantizer, when the
// header is read from one place.
struct Fit {
  // Returns whether `count` rows are enough to stand for the whole sample.
  bool IsNearlyAll(int count) const {
    // At most about one row of random bytes in seven looks quantized by chance.
    constexpr int kRowsForProof = 4;
    return count >= kRowsForProof && count >= 7 * (rows - count);
  }

  float Spread() const { return greatest_scale / least_scale; }

  // The sample has `rows` rows that are not constant. Of those, `plausible` use both the least and
  // the greatest code, and span a moderate range near zero. Of those in turn, `around_zero` have
  // both clearly negative and clearly positive values.
  int rows = 0;
  int plausible = 0;
  int around_zero = 0;
  // These two bound the scales that are positive.
  float least_scale = INFINITY;
  float greatest_scale = 0;
};

Fit FitAt(const TableLayout& layout, const HeaderPlace& place) {
  constexpr int64_t kRowsToRead = 64;
  constexpr float kLargestScale = 16;
  const int width = SizeOf(place.type);
  Fit fit;
  if (std::max(place.scale_at, place.bias_at) + width > layout.row_bytes()) return fit;
  const int bits = TraitsOf(layout.format).bits;
  const auto max_code = static_cast<int>((int64_t{1} << bits) - 1);
  const int64_t count = std::min(layout.rows, kRowsToRead);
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
    if (greatest == 0) continue;  // A constant row tells nothing.
    ++fit.rows;
    const float scale = LoadFloat(place.type, row + place.scale_at, 0);
    const float bias = LoadFloat(place.type, row + place.bias_at, 0);
    const float range = scale * static_cast<float>(max_code);
    if (scale > 0) {
      fit.least_scale = std::min(fit.least_scale, scale);
      fit.greatest_scale = std::max(fit.greatest_scale, scale);
    }
    const bool is_plausible = scale > 0 && scale < kLargestScale && std::abs(bias) <= 2 * range;
    if (!is_plausible || least != 0 || greatest != max_code) continue;
    ++fit.plausible;
    if (-bias > 0.01F * range && -bias < 0.99F * range) ++fit.around_zero;
  }
  return fit;
}

// Returns whether the header is at the other place and not at the claimed one. A user cannot
// override a refusal, so every doubtful case is decided in favour of the claimed place.
bool IsElsewhere(const Fit& claimed, const Fit& other, bool claimed_scales_are_positive) {
  // Codes that are read as a header are finite in most rows, so a small table can pass the test for
  // finite values. But half of them make a negative scale, which a quantizer gives only to a
  // constant row.
  if (!claimed_scales_are_positive && !claimed.IsNearlyAll(claimed.plausible)) {
    return other.IsNearlyAll(other.plausible);
  }
  // In a table with one large column, all other codes are small, and so make a positive scale. That
  // scale varies more than a real one does, and it seldom gives a range around zero.
  return other.IsNearlyAll(other.around_zero) && 2 * claimed.around_zero < claimed.rows &&
         claimed.Spread() > other.Spread();
}

}  // namespace

absl::Status CheckPackedRows(const TableLayout& layout, int64_t first_row) {
  constexpr int64_t kBytesReadWhole = int64_t{64} << 20;
  constexpr int64_t kSampleRows = 1 << 14;
  TBE_RETURN_IF_ERROR(CheckShape(layout));
  if (layout.data == nullptr && layout.rows != 0) return InvalidArgument("its rows are null");
  const std::vector<HeaderPlace> places = HeaderPlaces(layout);
  if (places.empty()) return absl::OkStatus();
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
  const Fit claimed = FitAt(layout, places.front());
  if (claimed.IsNearlyAll(claimed.around_zero)) return absl::OkStatus();
  for (const HeaderPlace& place : absl::MakeSpan(places).subspan(1)) {
    if (IsElsewhere(claimed, FitAt(layout, place), all_positive)) {
      return InvalidArgument("its rows have their scale and bias in another place", kAdvice);
    }
  }
  return absl::OkStatus();
}

}  // namespace tbe
