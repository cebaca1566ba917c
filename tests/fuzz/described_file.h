// Files from a description that stays valid under most mutations. Random changes to a real file
// would nearly all end at its length, its offsets or its checksums.
#pragma once

#include <string>

#include "absl/strings/string_view.h"

namespace tbe::test {

// The file's bytes. What the description starts with decides what it is:
//
//   "!"    the bytes themselves follow
//   "{"    a safetensors file without its length; the header ends at the first newline
//   else   lines of `NAME|DTYPE|2,3|BYTES` for tensors, whose bytes are repeated to fill them, and
//          of `KEY|VALUE` for metadata. Offsets are added, and a model's missing checksums
std::string DescribedFile(absl::string_view description);

}  // namespace tbe::test
