// This file declares a subcommand of `tbe`, and the parser of the arguments that it is called with.
#pragma once

#include <chrono>
#include <cstdint>
#include <functional>
#include <map>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/string_view.h"

namespace tbe::cli {

// A wrong call is a mistake in the command line, as opposed to one in a file that the command
// reads. It has an exit status of its own, and its message points to --help.
absl::Status WrongCall(absl::string_view message);
bool IsWrongCall(const absl::Status& status);

class Arguments;

// A Command describes one subcommand.
struct Command {
  const char* name;
  const char* summary;
  std::string help;
  std::vector<const char*> operands;  // These are the operands' names.
  std::vector<const char*> options;   // These are the flags that take a value.
  std::vector<const char*> switches;  // These are the flags that take none.
  absl::Status (*run)(const Arguments&);
};

// Arguments holds the operands and flags of one call. Every error that it returns is a WrongCall.
class Arguments {
 public:
  // `argv[0]` is the subcommand's name.
  static absl::StatusOr<Arguments> Parse(const Command& command, int argc, char** argv);

  const std::string& operand(int index) const { return operands_[index]; }
  bool Has(const std::string& flag) const { return values_.count(flag) != 0; }

  // Refuses an address among the operands from `first` on. An address may hold a password, which a
  // later message about a missing file would repeat.
  absl::Status CheckFiles(size_t first = 0) const;

  // Returns the flag's value, or `fallback` if the flag is missing. It refuses a flag that is empty
  // or given twice, and a missing one that has no fallback.
  absl::StatusOr<std::string> Text(const std::string& flag, const char* fallback = nullptr) const;

  // Returns the value of every occurrence of the flag, just as it was typed.
  std::vector<std::string> All(const std::string& flag) const {
    return Has(flag) ? values_.at(flag) : std::vector<std::string>();
  }

  // Returns the comma-separated items of every occurrence of the flag. "\," is a comma within an
  // item.
  std::vector<std::string> List(const std::string& flag) const;

  // Returns the value of the choice that the flag names, in upper or lower case.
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

  // Returns a count of bytes, which is written as 512 or 1.5G, or nothing if the flag is missing.
  absl::StatusOr<std::optional<int64_t>> Bytes(const std::string& flag) const;

  // Returns a time that is written in seconds. It must be from `least` to one day.
  absl::StatusOr<std::chrono::milliseconds> Time(
      const std::string& flag, std::chrono::milliseconds fallback,
      std::chrono::milliseconds least = std::chrono::milliseconds(1)) const;

  // Returns the value of --threads, or 0 if that flag is missing.
  absl::StatusOr<int> Threads() const;

  // Returns the test of whether a tensor's key contains a match of --tables, or null if that flag
  // is missing. The pattern has ECMAScript's syntax, and is matched byte by byte.
  absl::StatusOr<std::function<bool(absl::string_view key)>> KeyFilter() const;

 private:
  std::vector<const char*> operand_names_;
  std::vector<std::string> operands_;
  std::map<std::string, std::vector<std::string>> values_;
};

}  // namespace tbe::cli
