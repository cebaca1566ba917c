// A subcommand, and the arguments that it was called with.
#pragma once

#include <chrono>
#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/string_view.h"
#include "tbe/quant/format.h"

namespace tbe::cli {

// An error in how the command was called, as against one in what it was given to read.
absl::Status WrongCall(absl::string_view message);
bool IsWrongCall(const absl::Status& status);

class Arguments;

struct Command {
  const char* name;
  const char* summary;
  const char* help;
  std::vector<const char*> operands;  // their names
  std::vector<const char*> options;   // flags that take a value
  std::vector<const char*> switches;  // flags that take none
  absl::Status (*run)(const Arguments&);
};

// Every error that it returns is a WrongCall.
class Arguments {
 public:
  // `argv[0]` is the subcommand's name.
  static absl::StatusOr<Arguments> Parse(const Command& command, int argc, char** argv);

  const std::string& operand(int index) const { return operands_[index]; }
  bool Has(const std::string& flag) const { return values_.count(flag) != 0; }

  // Refuses an address among the operands from `first` on, before a message about a file repeats
  // it.
  absl::Status CheckFiles(size_t first = 0) const;

  // Refuses a flag that is given twice, and a missing one that has no fallback.
  absl::StatusOr<std::string> Text(const std::string& flag, const char* fallback = nullptr) const;

  // The comma-separated items of every occurrence of the flag. "\," is a comma within an item.
  std::vector<std::string> List(const std::string& flag) const;

  // The value of the choice that the flag names, in either case.
  template <typename T>
  absl::StatusOr<T> Choice(const std::string& flag,
                           const std::vector<std::pair<const char*, T>>& choices,
                           const char* fallback = nullptr) const {
    const absl::StatusOr<std::string> text = Text(flag, fallback);
    std::string names;
    for (const auto& [name, value] : choices) {
      if (text.ok() && absl::EqualsIgnoreCase(*text, name)) return value;
      absl::StrAppend(&names, names.empty() ? "" : ", ", name);
    }
    if (Has(flag) && !text.ok()) return text.status();
    return WrongCall(absl::StrCat("--", flag, " must be one of ", names));
  }

  // A count of bytes, such as 512 or 1.5G, or none if the flag is missing.
  absl::StatusOr<std::optional<int64_t>> Bytes(const std::string& flag) const;

  // A time in seconds, from `least` to a day.
  absl::StatusOr<std::chrono::milliseconds> Time(
      const std::string& flag, std::chrono::milliseconds fallback,
      std::chrono::milliseconds least = std::chrono::milliseconds(1)) const;

  // --threads, or 0.
  absl::StatusOr<int> Threads() const;

 private:
  std::vector<const char*> operand_names_;
  std::vector<std::string> operands_;
  std::map<std::string, std::vector<std::string>> values_;
};

}  // namespace tbe::cli
