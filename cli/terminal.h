// This file declares how the subcommands format their output for people.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "absl/strings/string_view.h"
#include "tbe/file/convert.h"
#include "tbe/model.h"

namespace tbe::cli {

// Writes to standard output, and returns an error if that fails. Any user's text in `text` must
// have been escaped already, as by the functions below.
absl::Status Print(absl::string_view text);

// Prints a format that another program reads, and that has no escapes for control characters. It
// escapes them only if the output is a terminal.
absl::Status PrintData(absl::string_view text);

// These two show a user's text, such as a table's name, so that it stays on one line and cannot be
// mistaken for other text. Printable leaves out the quotes unless the text is empty or has a space.
// Unlike Quoted, which is for messages, they mask nothing that looks like a password.
std::string InQuotes(absl::string_view text);
std::string Printable(absl::string_view text);

// Returns the value with the fewest digits, from six on, that give it back exactly.
std::string FormatFloat(float value);

// Returns a line such as `feature 0: "users"` for one of the model's stored features.
std::string FeatureLine(const Model& model, size_t number);

// Returns a size such as "512 B" or "2.6 MiB".
std::string FormatBytes(int64_t bytes);

// Returns the flag "--features=a,b" for these tables, as it must be typed into a shell.
std::string FeaturesFlag(const std::vector<std::string>& tables);

// These two make the lines of a listing of tables, for FormatColumns. A line gives a table's name,
// format, rows, dim and remap, and then the cells of `more`.
using Cells = std::vector<std::string>;
Cells TableHeadings(Cells more);
Cells TableCells(absl::string_view name, const TableLayout& layout, Cells more);

// Sets the lines' cells in columns. The first column is aligned left, and the others right.
std::string FormatColumns(const std::vector<Cells>& lines);

// Returns a callback that draws a progress bar on standard error, or null if that is no terminal.
// The bar is erased when the last copy of the callback is destroyed.
Progress NewProgressBar();

}  // namespace tbe::cli
