#include "cli/arguments.h"

#include <getopt.h>

#include "absl/strings/numbers.h"
#include "absl/strings/str_join.h"
#include "tbe/executor.h"
#include "tbe/model.h"
#include "tbe/status_macros.h"

namespace tbe::cli {

// The code only serves as a mark: neither the library nor any errno gives it.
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
  while (true) {
    const int position = optind;
    // "-" keeps the operands in place, and ":" leaves the messages to us.
    const int found = getopt_long(argc, argv, "-:h", flags.data(), nullptr);
    if (found == -1) break;
    if (found == '?') return WrongCall(absl::StrCat("unknown flag ", Quoted(argv[position])));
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

absl::StatusOr<std::string> Arguments::Text(const std::string& flag, const char* fallback) const {
  const auto found = values_.find(flag);
  if (found == values_.end()) {
    if (fallback != nullptr) return fallback;
    return WrongCall(absl::StrCat("--", flag, " is missing"));
  }
  if (found->second.size() > 1) return WrongCall(absl::StrCat("--", flag, " is given twice"));
  // As from an unset variable of a script.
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

absl::StatusOr<int> Arguments::Threads() const {
  TBE_ASSIGN_OR_RETURN(const std::string text, Text("threads", "0"));
  int threads = 0;
  if (absl::SimpleAtoi(text, &threads) && threads >= 0 && threads <= kMaxThreads) return threads;
  return WrongCall(
      absl::StrCat("--threads must be from 1 to ", kMaxThreads, ", or 0 for all cores"));
}

}  // namespace tbe::cli
