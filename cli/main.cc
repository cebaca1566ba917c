// This is the `tbe` command. It picks the subcommand, and turns its result into an exit status.
#include <sys/resource.h>

#include <csignal>
#include <iostream>
#include <string>
#include <vector>

#include "absl/strings/str_format.h"
#include "cli/commands.h"
#include "cli/terminal.h"
#include "tbe/internal/util/escape.h"
#include "tbe/internal/util/exceptions.h"
#include "tbe/status_macros.h"
#include "tbe/version.h"

namespace tbe::cli {
namespace {

constexpr int kFailure = 1;
constexpr int kWrongCall = 2;

std::string Overview(const std::vector<Command>& commands) {
  std::string text =
      "usage: tbe COMMAND ...\n       tbe --version\n\nQuantized embedding tables.\n\n";
  for (const Command& command : commands) {
    absl::StrAppendFormat(&text, "  %-10s%s\n", command.name, command.summary);
  }
  return text + "\n`tbe COMMAND --help` tells more.\n";
}

absl::Status Run(const Command& command, int argc, char** argv) {
  TBE_ASSIGN_OR_RETURN(const Arguments arguments, Arguments::Parse(command, argc, argv));
  if (!arguments.Has("help")) return command.run(arguments);
  std::cout << command.help;
  return absl::OkStatus();
}

int Main(int argc, char** argv) {
  const std::vector<Command> commands = {QuantizeCommand(), ImportCommand(), InspectCommand(),
                                         DiffCommand(),     LookupCommand(), PublishCommand(),
                                         UnpublishCommand()};
  const std::string name = argc > 1 ? argv[1] : "";
  for (const Command& command : commands) {
    if (name != command.name) continue;
    const absl::Status status = CatchExceptions([&] { return Run(command, argc - 1, argv + 1); });
    if (status.ok()) return 0;
    // A message may repeat the words of a server or of a parser, which nothing has escaped.
    std::cerr << "tbe " << name << ": " << SafeForTerminal(status.message()) << "\n";
    if (!IsWrongCall(status)) return kFailure;
    std::cerr << "See `tbe " << name << " --help`.\n";
    return kWrongCall;
  }
  if (name == "--help" || name == "-h" || name == "help") {
    std::cout << Overview(commands);
    return 0;
  }
  if (name == "--version") {
    std::cout << "tbe " << LibraryVersion() << "\n";
    return 0;
  }
  if (argc > 1)
    std::cerr << "tbe: unknown command " << Quoted(name.substr(0, name.find('='))) << "\n";
  std::cerr << Overview(commands);
  return kWrongCall;
}

}  // namespace
}  // namespace tbe::cli

int main(int argc, char** argv) {
  // Ignoring this signal makes a limit on file sizes an ordinary error, like a full disk.
  std::signal(SIGXFSZ, SIG_IGN);
  // A checkpoint may have more shards than the usual soft limit on open files, and all stay open.
  if (rlimit files = {}; getrlimit(RLIMIT_NOFILE, &files) == 0) {
    files.rlim_cur = files.rlim_max;
    setrlimit(RLIMIT_NOFILE, &files);
  }
  return tbe::cli::Main(argc, argv);
}
