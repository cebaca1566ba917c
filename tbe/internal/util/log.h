// Log writes one line to the user's sink, or to standard error if there is none.
#pragma once

#include <iostream>

#include "absl/strings/str_cat.h"
#include "tbe/engine.h"
#include "tbe/internal/util/escape.h"

namespace tbe {

inline void Log(const LogSink& sink, absl::string_view line) {
  if (sink) {
    sink(line);
  } else {
    // One write keeps the line in one piece.
    std::cerr << absl::StrCat("tbe: ", SafeForTerminal(line), "\n");
  }
}

}  // namespace tbe
