workspace(name = "tbe")

# `tools/bazel build --config=workspace` reads this file, to check that every target still works for
# projects that do not use Bzlmod. It takes the libraries from the conda packages in .deps.
[local_repository(
    name = name,
    path = ".deps/modules/" + name,
) for name in [
    "abseil-cpp",
    "google_benchmark",
    "googletest",
    "rules_shell",
]]

load("//tools:deps.bzl", "tbe_dependencies")

tbe_dependencies()
