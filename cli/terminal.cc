#include "cli/terminal.h"

#include <sys/ioctl.h>
#include <unistd.h>

#include <algorithm>
#include <chrono>
#include <iostream>
#include <memory>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_replace.h"
#include "tbe/file/features_json.h"
#include "tbe/internal/file/model_format.h"
#include "tbe/internal/util/escape.h"

namespace tbe::cli {
namespace {

constexpr char kEraseLine[] = "\r\x1B[K";

size_t CodePoints(absl::string_view text) {
  return std::count_if(text.begin(), text.end(), [](char c) { return (c & 0xC0) != 0x80; });
}

// A ProgressBar draws on standard error at most ten times a second, and erases itself at the end.
class ProgressBar {
 public:
  ~ProgressBar() { std::cerr << kEraseLine; }

  void Show(int64_t done, int64_t total) {
    const auto now = std::chrono::steady_clock::now();
    if (now < next_drawing_ && done != total) return;
    next_drawing_ = now + std::chrono::milliseconds(100);
    // The line is cut to the terminal's width, because one that wraps could not be erased.
    winsize window = {};
    ioctl(STDERR_FILENO, TIOCGWINSZ, &window);
    const int room = (window.ws_col != 0 ? window.ws_col : 80) - 1;
    const int width = std::clamp(room - static_cast<int>(sizeof("[] 100% of 1000.0 MiB")), 0, 40);
    const std::string line =
        absl::StrFormat("[%-*s] %3d%% of %s", width, std::string(done * width / total, '#'),
                        done * 100 / total, FormatBytes(total));
    std::cerr << kEraseLine + line.substr(0, room);
  }

 private:
  std::chrono::steady_clock::time_point next_drawing_;
};

}  // namespace

absl::Status Print(absl::string_view text) {
  if (std::cout << text << std::flush) return absl::OkStatus();
  return absl::UnavailableError("cannot write to standard output");
}

absl::Status PrintData(absl::string_view text) {
  return isatty(STDOUT_FILENO) != 0 ? Print(SafeForTerminal(text)) : Print(text);
}

std::string InQuotes(absl::string_view text) { return '"' + Escaped(text) + '"'; }

std::string Printable(absl::string_view text) {
  return text.empty() || absl::StrContains(text, ' ') ? InQuotes(text) : Escaped(text);
}

std::string FormatFloat(float value) {
  constexpr int kDigitsForAnyFloat = 9;
  for (int digits = 6;; ++digits) {
    std::string text = absl::StrFormat("%.*g", digits, value);
    float read = 0;
    if (digits == kDigitsForAnyFloat || (absl::SimpleAtof(text, &read) && read == value)) {
      return text;
    }
  }
}

std::string FeatureLine(const Model& model, size_t number) {
  const std::string list = FeaturesToJson(model.features().subspan(number, 1));
  return absl::StrCat("feature ", number, ": ", list.substr(1, list.size() - 2), "\n");
}

std::string FormatBytes(int64_t bytes) {
  if (bytes < 1024) return absl::StrCat(bytes, " B");
  double amount = static_cast<double>(bytes) / 1024;
  const char* unit = "KMGTPE";
  for (; amount >= 1024; amount /= 1024) ++unit;
  return absl::StrFormat("%.1f %ciB", amount, *unit);
}

std::string FeaturesFlag(const std::vector<std::string>& tables) {
  const std::string list =
      absl::StrJoin(tables, ",", [](std::string* out, const std::string& name) {
        *out += absl::StrReplaceAll(name, {{",", "\\,"}});
      });
  const auto is_plain = [](char c) {
    return absl::ascii_isalnum(c) || absl::StrContains("_-./,", c);
  };
  if (std::all_of(list.begin(), list.end(), is_plain)) return "--features=" + list;
  // Between $' and ', a shell reads the escapes of C, which are those that Escaped makes.
  return absl::StrCat("--features=$'", Escaped(list), "'");
}

Cells TableHeadings(Cells more) {
  more.insert(more.begin(), {"table", "format", "rows", "dim", "remap"});
  return more;
}

Cells TableCells(absl::string_view name, const TableLayout& layout, Cells more) {
  more.insert(more.begin(),
              {Printable(name), TraitsOf(layout.format).name, absl::StrCat(layout.rows),
               absl::StrCat(layout.dim), NameOf(layout.remap.kind)});
  return more;
}

std::string FormatColumns(const std::vector<Cells>& lines) {
  constexpr size_t kMaxWidth = 80;  // One very long name must not widen every line.
  std::vector<size_t> widths(lines.front().size());
  for (const Cells& cells : lines) {
    for (size_t i = 0; i < cells.size(); ++i) {
      widths[i] = std::max(widths[i], std::min(CodePoints(cells[i]), kMaxWidth));
    }
  }
  std::string text;
  for (const Cells& cells : lines) {
    for (size_t i = 0; i < cells.size(); ++i) {
      const std::string gap(widths[i] - std::min(CodePoints(cells[i]), widths[i]), ' ');
      text += i == 0 ? cells[i] + gap : absl::StrCat("  ", gap, cells[i]);
    }
    absl::StripTrailingAsciiWhitespace(&text);
    text += '\n';
  }
  return text;
}

Progress NewProgressBar() {
  if (isatty(STDERR_FILENO) == 0) return nullptr;
  const auto bar = std::make_shared<ProgressBar>();
  return [bar](int64_t done, int64_t total) { bar->Show(done, total); };
}

}  // namespace tbe::cli
