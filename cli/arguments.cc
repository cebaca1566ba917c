#include "cli/arguments.h"

#include <getopt.h>

#include <cmath>

#include "absl/strings/ascii.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_join.h"
#include "absl/strings/strip.h"
#include "tbe/executor.h"
#include "tbe/internal/file/address.h"
#include "tbe/status_macros.h"

namespace tbe::cli {

// The status code serves only as a mark, because neither the library nor any errno returns it.
absl::Status WrongCall(absl::string_view message) { return absl::UnauthenticatedError(message); }
bool IsWrongCall(const absl::Status& status) { return absl::IsUnauthenticated(status); }

absl::StatusOr<Arguments> Arguments::Parse(const Command& command, int argc, char** argv) {
  constexpr int kOperand = 1;
  constexpr int kFirstFlag = 256;
  std::vector<option> flags;
  const auto add = [&](const char* name, int has_value) {
    flags.push_back({name, has_value, nullptr, kFirstFlag + static_cast<int>(flags.size())});
  };
  add("help", no_argument);
  for (const char* name : command.options) add(name, required_argument);
  for (const char* name : command.switches) add(name, no_argument);
  flags.push_back({});

  Arguments arguments;
  arguments.operand_names_ = command.operands;
  while (true) {
    const int position = optind;
    // "-" keeps the operands in place, and ":" stops getopt from printing messages of its own.
    const int found = getopt_long(argc, argv, "-:h", flags.data(), nullptr);
    if (found == -1) break;
    if (found == '?') {
      // The message leaves out the flag's value, which may be a password.
      const absl::string_view flag = argv[position];
      const size_t end = flag[1] == '-' ? flag.find('=') : 2;
      return WrongCall(absl::StrCat("unknown flag ", Quoted(flag.substr(0, end))));
    }
    if (found == ':') return WrongCall(absl::StrCat(Quoted(argv[position]), " needs a value"));
    if (found == kOperand) {
      arguments.operands_.emplace_back(optarg);
    } else {
      const char* name = found == 'h' ? "help" : flags[found - kFirstFlag].name;
      arguments.values_[name].emplace_back(optarg != nullptr ? optarg : "");
    }
  }
  arguments.operands_.insert(arguments.operands_.end(), argv + optind, argv + argc);
  if (arguments.operands_.size() != command.operands.size() && !arguments.Has("help")) {
    return WrongCall(absl::StrCat("it takes ", absl::StrJoin(command.operands, " "), ", but got ",
                                  arguments.operands_.size(), " operands"));
  }
  return arguments;
}

absl::Status Arguments::CheckFiles(size_t first) const {
  for (size_t i = first; i < operands_.size(); ++i) {
    if (IsAddress(operands_[i])) {
      return WrongCall(absl::StrCat(operand_names_[i], " must be a file, not an address"));
    }
  }
  return absl::OkStatus();
}

absl::StatusOr<std::string> Arguments::Text(const std::string& flag, const char* fallback) const {
  const auto found = values_.find(flag);
  if (found == values_.end()) {
    if (fallback != nullptr) return fallback;
    return WrongCall(absl::StrCat("--", flag, " is missing"));
  }
  if (found->second.size() > 1) return WrongCall(absl::StrCat("--", flag, " is given twice"));
  // An empty value usually comes from an unset variable in a script.
  if (found->second.front().empty()) return WrongCall(absl::StrCat("--", flag, " is empty"));
  return found->second.front();
}

std::vector<std::string> Arguments::List(const std::string& flag) const {
  std::vector<std::string> items;
  if (!Has(flag)) return items;
  for (const std::string& value : values_.at(flag)) {
    items.emplace_back();
    for (size_t i = 0; i < value.size(); ++i) {
      if (value[i] == ',') {
        items.emplace_back();
      } else {
        items.back() += value.compare(i, 2, "\\,") == 0 ? value[++i] : value[i];
      }
    }
  }
  return items;
}

absl::StatusOr<std::optional<int64_t>> Arguments::Bytes(const std::string& flag) const {
  if (!Has(flag)) return std::nullopt;
  TBE_ASSIGN_OR_RETURN(const std::string text, Text(flag));
  const std::string upper_case = absl::AsciiStrToUpper(text);
  absl::string_view number = upper_case;
  double unit = 1;
  int shift = 0;
  for (const std::string prefix : {"K", "M", "G", "T"}) {
    shift += 10;
    if (absl::ConsumeSuffix(&number, prefix) || absl::ConsumeSuffix(&number, prefix + "IB")) {
      unit = std::ldexp(1, shift);
      break;
    }
  }
  double count = 0;
  if (absl::SimpleAtod(number, &count) && count >= 0 && count * unit <= 0x1p60) {
    return static_cast<int64_t>(count * unit);
  }
  return WrongCall(
      absl::StrCat("--", flag, " must be a count of bytes, such as 4096, 512M or 1.5G"));
}

absl::StatusOr<std::chrono::milliseconds> Arguments::Time(const std::string& flag,
                                                          std::chrono::milliseconds fallback,
                                                          std::chrono::milliseconds least) const {
  if (!Has(flag)) return fallback;
  TBE_ASSIGN_OR_RETURN(const std::string text, Text(flag));
  constexpr int kDay = 24 * 60 * 60;
  const double least_seconds = std::chrono::duration<double>(least).count();
  double seconds = 0;
  if (absl::SimpleAtod(text, &seconds) && seconds >= least_seconds && seconds <= kDay) {
    return std::chrono::milliseconds(std::llround(seconds * 1000));
  }
  return WrongCall(
      absl::StrCat("--", flag, " must be from ", least_seconds, " to ", kDay, " seconds"));
}

absl::StatusOr<int> Arguments::Threads() const {
  TBE_ASSIGN_OR_RETURN(const std::string text, Text("threads", "0"));
  int threads = 0;
  if (absl::SimpleAtoi(text, &threads) && threads >= 0 && threads <= kMaxThreads) return threads;
  return WrongCall(
      absl::StrCat("--threads must be from 1 to ", kMaxThreads, ", or 0 for all cores"));
}

}  // namespace tbe::cli
