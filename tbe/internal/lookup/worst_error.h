// A call that waits for several lookups can return only one of their errors. A bad id tells its
// caller that the rest of the output is right, so it must never hide an error of another kind.
#pragma once

#include <utility>

#include "absl/status/status.h"
#include "tbe/internal/util/log.h"

namespace tbe {

// Leaves the worse of the two in `worst`, or the earlier if they are alike. It returns the other.
inline absl::Status KeepWorse(absl::Status& worst, absl::Status later) {
  const auto rank = [](const absl::Status& status) {
    return status.ok() ? 0 : absl::IsOutOfRange(status) ? 1 : 2;
  };
  if (rank(later) > rank(worst)) std::swap(worst, later);
  return later;
}

inline void KeepWorseAndLogOther(absl::Status& worst, absl::Status later, const LogSink& log) {
  const absl::Status other = KeepWorse(worst, std::move(later));
  if (!other.ok()) Log(log, absl::StrCat("another lookup failed too: ", other.message()));
}

}  // namespace tbe
