// This file decides from the counts of a RowCensus whether a format loses too many rows.
#include "quant/census.h"

#include "absl/strings/str_cat.h"

namespace tbe {
namespace {

absl::Status CheckSurvives(RowFormat format, const RowCensus& census, int64_t least_refused) {
  const int64_t kept = census[RowFate::kOrdinary] + census[RowFate::kKept];
  const int64_t vanished = census[RowFate::kOrdinary] == 0 ? census[RowFate::kVanished] : 0;
  const int64_t lost = census[RowFate::kLost] + vanished;
  if (lost <= kept || lost < least_refused) return absl::OkStatus();
  RowFormat fitting = RowFormat::kInt8;
  if (vanished > census[RowFate::kLost]) {
    fitting = format == RowFormat::kBf16 ? RowFormat::kFp32 : RowFormat::kBf16;
  }
  return absl::InvalidArgumentError(
      absl::StrCat("the values are too small for ", TraitsOf(format).name,
                   ", which would mostly lose them: ", lost, " of ", lost + kept,
                   " rows would be off by more than half. Use ", TraitsOf(fitting).name));
}

}  // namespace

void RowCensus::Add(const RowCensus& other) {
  for (int fate = 0; fate < kRowFates; ++fate) counts[fate] += other.counts[fate];
}

absl::Status CheckTableSurvives(RowFormat format, const RowCensus& census) {
  return CheckSurvives(format, census, /*least_refused=*/1);
}

absl::Status CheckBatchSurvives(RowFormat format, const RowCensus& census) {
  return CheckSurvives(format, census, /*least_refused=*/64);
}

}  // namespace tbe
