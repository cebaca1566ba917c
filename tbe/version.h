// This file tells which release of tbe a program is running, for its logs and for bug reports.
#pragma once

namespace tbe {

// Returns the version of this release, such as "1.2.0". The text is never freed. The build takes it
// from MODULE.bazel, as it does the versions of the archive and of the Python package.
const char* LibraryVersion();

}  // namespace tbe
