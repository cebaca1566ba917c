// Publishing models, and checking what comes back.
#pragma once

#include <chrono>
#include <cstdint>
#include <string>

#include "absl/status/status.h"
#include "tbe/engine.h"
#include "tbe/model.h"
#include "tbe/valkey/publish.h"

namespace tbe::test {

// No grace, and time enough for a loaded machine.
PublishOptions PromptPublish();

// No cache, so that each fetch asks the servers.
LoadOptions Uncached(std::chrono::milliseconds deadline = std::chrono::seconds(30));

// One INT4 table "t" of dim 128. Each seed gives other rows.
Model ModelOf(int64_t seed, int64_t rows = 3000);

// Returns the version.
std::string MustPublish(const Model& model, const std::string& address);

// Fetches every row of `remote`, and fails the test if it succeeds with other rows, remaps,
// stored features or metadata than those of `expected`.
absl::Status ReadAndCompare(const Model& remote, const Model& expected);

// The same for what the address serves now.
absl::Status Serves(const std::string& address, const Model& expected);

// Looks up id 1, and fails the test if that succeeds with another row than `expected` has.
absl::Status LookUpAndCompare(Context& context, const Model& expected);

}  // namespace tbe::test
