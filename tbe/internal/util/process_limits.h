// Reads what Linux lets this process use, from /proc and from its control groups. Not for users.
//
// The limits of each group apply to all groups below it, so these functions read the process's own
// group and each one above it that is visible, in version 1 and version 2. They read the files anew
// each time, and any thread may call them. `root` is the directory that holds /proc and /sys.
#pragma once

#include <cstdint>
#include <string>

namespace tbe {

// The tightest CPU quota as a count of cores, rounded up, or INT64_MAX if there is none.
int64_t CpuQuotaCores(const std::string& root = "");

// What the machine and each control group have free, or can reclaim without swapping. A group's
// limit is the lower of `memory.max` and `memory.high`, above which Linux throttles the process, or
// else `memory.limit_in_bytes`. It is INT64_MAX if nothing is known.
int64_t AvailableHostBytes(const std::string& root = "");

}  // namespace tbe
