// What the commands show to people.
#pragma once

#include <chrono>
#include <cstdint>
#include <string>
#include <vector>

#include "absl/strings/string_view.h"
#include "tbe/layout.h"

namespace tbe::cli {

// "512 B", "2.6 MiB".
std::string FormatBytes(int64_t bytes);

// `name` with its control characters escaped.
std::string Printable(absl::string_view name);

// The flag "--features=a,b" for these tables, as it must be typed into a shell.
std::string FeaturesFlag(const std::vector<std::string>& tables);

// The first cells of a table's line, under kTableHeadings.
std::vector<std::string> TableCells(absl::string_view name, const TableLayout& layout);
inline constexpr const char* kTableHeadings[] = {"table", "format", "rows", "dim", "remap"};

// Lines of cells in columns: the first to the left, the others to the right.
std::string FormatColumns(const std::vector<std::vector<std::string>>& lines);

// Draws on standard error if that is a terminal, and erases itself at the end.
class ProgressBar {
 public:
  ProgressBar();
  ProgressBar(const ProgressBar&) = delete;
  ProgressBar& operator=(const ProgressBar&) = delete;
  ~ProgressBar();

  void Show(int64_t done, int64_t total);

 private:
  bool is_terminal_;
  std::chrono::steady_clock::time_point next_drawing_;
};

}  // namespace tbe::cli
