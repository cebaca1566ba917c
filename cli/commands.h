// This file declares the subcommands of `tbe`.
#pragma once

#include "cli/arguments.h"

namespace tbe::cli {

Command QuantizeCommand();
Command ImportCommand();
Command InspectCommand();
Command DiffCommand();
Command LookupCommand();
Command PublishCommand();
Command UnpublishCommand();

}  // namespace tbe::cli
