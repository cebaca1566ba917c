// This file implements `tbe publish` and `tbe unpublish`.
#include "tbe/valkey/publish.h"

#include <atomic>
#include <chrono>
#include <csignal>
#include <iostream>

#include "cli/commands.h"
#include "cli/terminal.h"
#include "tbe/cancel.h"
#include "tbe/internal/util/escape.h"
#include "tbe/model.h"
#include "tbe/status_macros.h"

namespace tbe::cli {
namespace {

constexpr char kPublishHelp[] = R"(usage: tbe publish MODEL redis://[USER@]HOST[:PORT]/NAME [flags]

Uploads MODEL to a Valkey or Redis server, or to the cluster that it is a node of, and then switches
NAME to it atomically. Until then the old version serves, so there must be room for both.
`tbe lookup`, `tbe inspect` and the libraries take the address as a model. If it is interrupted
before the switch, it deletes its upload.

  --grace=SECONDS       how long the old version outlives the switch. Default: 2
  --deadline=SECONDS    how long each step may wait for the cluster. Default: 5
  --threads=N           that read and send. Default: 4
  --force               even if MODEL drops a table that is served, or changes its dim.
                        Running engines that use that table then fail
  --skip_room_check     for a service that hides INFO. A full server may then evict other keys
  --skip_replica_wait   for a service that hides INFO or WAIT. A failover may then lose rows
)";

constexpr char kUnpublishHelp[] = R"(usage: tbe unpublish redis://[USER@]HOST[:PORT]/NAME [flags]

Removes NAME from a Valkey or Redis server or cluster, and deletes all its versions. The lookups of
engines that still read it then fail. If it is interrupted, run it again to delete the rest.

  --deadline=SECONDS    how long each step may wait for the cluster. Default: 5
  --skip_replica_wait   for a service that hides INFO or WAIT
)";

constexpr char kAddressHelp[] = R"(
An address that begins with rediss:// uses TLS. In USER and NAME, %XX stands for a byte. These
variables of the environment apply:

  TBE_REDIS_PASSWORD        the password
  TBE_REDIS_PASSWORD_FILE   a file that holds the password
  TBE_REDIS_CA              a file of the authorities to trust. Default: those of the system
  TBE_REDIS_CERT            a file with the client's certificate
  TBE_REDIS_KEY             a file with its private key. Default: the same file
  TBE_REDIS_SERVER_NAME     a name that the servers' certificates may have in place of HOST
)";

std::atomic<int> caught_signal = 0;

// While a CancelOnSignal lives, the first SIGINT or SIGTERM cancels the library's calls, so that
// they can clean up. Its destructor then ends the process with that signal. If the same signal
// comes again, the process ends at once.
class CancelOnSignal {
 public:
  CancelOnSignal() {
    for (const int number : {SIGINT, SIGTERM}) {
      if (std::signal(number, Catch) == SIG_IGN) std::signal(number, SIG_IGN);
    }
  }

  ~CancelOnSignal() {
    std::cout.flush();
    if (caught_signal != 0) std::raise(caught_signal);
  }

 private:
  static void Catch(int number) {
    std::signal(number, SIG_DFL);
    caught_signal = number;
  }

  const CancelCheck check_ = [] { return caught_signal != 0; };
  const ScopedCancellation scope_{&check_};
};

absl::Status RunPublish(const Arguments& arguments) {
  PublishOptions options;
  TBE_ASSIGN_OR_RETURN(options.grace,
                       arguments.Time("grace", options.grace, std::chrono::milliseconds(0)));
  TBE_ASSIGN_OR_RETURN(options.deadline, arguments.Time("deadline", options.deadline));
  if (arguments.Has("threads")) {
    TBE_ASSIGN_OR_RETURN(options.threads, arguments.Threads());
  }
  options.force = arguments.Has("force");
  options.skip_room_check = arguments.Has("skip_room_check");
  options.skip_replica_wait = arguments.Has("skip_replica_wait");
  LoadOptions load_options;
  load_options.stream = true;
  load_options.remote_deadline = options.deadline;
  load_options.remote_cache_bytes = 0;
  TBE_ASSIGN_OR_RETURN(const Model model, Model::Load(arguments.operand(0), load_options));
  const CancelOnSignal cancel_on_signal;
  options.progress = NewProgressBar();
  TBE_ASSIGN_OR_RETURN(const PublishReport report, Publish(model, arguments.operand(1), options));
  options.progress = nullptr;  // This erases the bar.
  std::cout << "published " << FormatBytes(report.bytes) << " as version " << report.version
            << "\n";
  if (!report.cleanup.ok()) {
    std::cerr << "tbe publish: older data is left for the next publish to delete: "
              << SafeForTerminal(report.cleanup.message()) << "\n";
  }
  return absl::OkStatus();
}

absl::Status RunUnpublish(const Arguments& arguments) {
  PublishOptions options;
  TBE_ASSIGN_OR_RETURN(options.deadline, arguments.Time("deadline", options.deadline));
  options.skip_replica_wait = arguments.Has("skip_replica_wait");
  TBE_RETURN_IF_ERROR(Unpublish(arguments.operand(0), options));
  std::cout << "removed the name and all its versions\n";
  return absl::OkStatus();
}

}  // namespace

Command PublishCommand() {
  return {"publish",
          "upload a model to a Valkey or Redis cluster",
          absl::StrCat(kPublishHelp, kAddressHelp),
          {"MODEL", "ADDRESS"},
          {"grace", "deadline", "threads"},
          {"force", "skip_room_check", "skip_replica_wait"},
          RunPublish};
}

Command UnpublishCommand() {
  return {"unpublish",
          "remove a model from a Valkey or Redis cluster",
          absl::StrCat(kUnpublishHelp, kAddressHelp),
          {"ADDRESS"},
          {"deadline"},
          {"skip_replica_wait"},
          RunUnpublish};
}

}  // namespace tbe::cli
