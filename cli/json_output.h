// This file declares how the subcommands write values for --json. All that it returns is printable
// ASCII, so the JSON is safe on a terminal too.
#pragma once

#include <string>

#include "absl/strings/string_view.h"
#include "tbe/model.h"

namespace tbe::cli {

// JSON has no numbers that are not finite, so these two write them as the strings "NaN", "Infinity"
// and "-Infinity". Other values have enough digits to be read back exactly.
std::string JsonNumber(float value);
std::string JsonNumber(double value);

inline const char* JsonBool(bool value) { return value ? "true" : "false"; }

// These two return an object that describes a table, and one that has a model's metadata.
std::string JsonTable(absl::string_view name, const TableLayout& layout);
std::string JsonMetadata(const Metadata& metadata);

}  // namespace tbe::cli
