load("//tools:cc.bzl", "tbe_library", "tbe_test")

package(default_testonly = True)

# Every backend against the scalar reference. Its tests end in /cpu or /gpu.
tbe_library(
    name = "conformance",
    srcs = glob([
        "*.cc",
        "*.h",
    ]),
    visibility = [
        "//tests/disk:__pkg__",
        "//tests/valkey:__pkg__",
    ],
    deps = [
        "//:cuda",
        "//quant:scalar",
        "//tests/support:harness",
        "//tests/support:status",
        "@abseil-cpp//absl/cleanup",
        "@abseil-cpp//absl/strings",
        "@googletest//:gtest",
    ],
    alwayslink = True,
)

tbe_test(
    name = "conformance_test",
    size = "medium",
    deps = [
        ":conformance",
        "@googletest//:gtest_main",
    ],
)
