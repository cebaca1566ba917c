#pragma once

#include <iostream>

#include "absl/strings/str_cat.h"
#include "tbe/engine.h"

namespace tbe {

inline void Log(const LogSink& sink, absl::string_view line) {
  if (sink) {
    sink(line);
  } else {
    std::cerr << absl::StrCat("tbe: ", line, "\n");  // one write, so that threads do not mix
  }
}

}  // namespace tbe
