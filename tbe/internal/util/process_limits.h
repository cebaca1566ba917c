// This file finds out how many cores and how much memory Linux lets this process use, from /proc
// and from the process's control groups.
//
// The limits of a group apply to all the groups below it. So these functions read the process's own
// group and each visible one above it, in version 1 or version 2 of control groups. They read the
// files anew each time, and any thread may call them. `root` is the directory that holds /proc and
// /sys.
#pragma once

#include <cstdint>
#include <string>

namespace tbe {

// Returns the tightest CPU quota as a count of cores, rounded up, or INT64_MAX if there is none.
int64_t CpuQuotaCores(const std::string& root = "");

// Returns the least memory that the machine or any of the groups has free, or can reclaim without
// swapping. It returns INT64_MAX if nothing is known. In version 2, a group's limit is the lower of
// `memory.max` and `memory.high`, above which Linux throttles the process. In version 1 it is
// `memory.limit_in_bytes`.
int64_t AvailableHostBytes(const std::string& root = "");

}  // namespace tbe
