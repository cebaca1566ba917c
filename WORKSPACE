workspace(name = "tbe")

# Read with --config=workspace. tools/bazel fills .deps.
[local_repository(
    name = name,
    path = ".deps/modules/" + name,
) for name in [
    "abseil-cpp",
    "crc32c",
    "google_benchmark",
    "googletest",
    "highway",
    "hiredis",
    "nlohmann_json",
]]

load("//tools:cuda_configure.bzl", "cuda_configure")

cuda_configure(name = "tbe_cuda")
