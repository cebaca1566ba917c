// Drives the readers of checkpoints, models and requests with one string of bytes.
//
// The string is some parts with kPartSeparator between them. The first is words: a command
// (quantize, import, lookup or features), a row format, a dim, and any of the flags that readers.cc
// names. The others are the files "a", "b" and "c", as DescribedFile takes them:
//
//   quantize, import   "a" is the checkpoint and "b" the remaps. With the flag `index`, "a" and "b"
//                      are shards and "c" is their index
//   lookup             "a" is the model and "b" the request
//   features           The last part is a list of features in JSON, and is read as it is
#pragma once

#include "absl/status/status.h"
#include "absl/strings/string_view.h"

namespace tbe::test {

inline constexpr char kPartSeparator[] = "\n----\n";

// Returns the readers' verdict. Aborts if a model that was written does not load, or if a message
// is not safe to print. Calls must not overlap.
absl::Status RunReaders(absl::string_view input);

}  // namespace tbe::test
