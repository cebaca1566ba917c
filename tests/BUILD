load("//tools:cc.bzl", "tbe_test")

package(default_testonly = True)

# Every backend against the scalar reference. Its tests end in /cpu or /gpu.
tbe_test(
    name = "conformance_test",
    size = "medium",
    srcs = glob(["conformance/*.cc"]),
    deps = [
        "//quant:float_env",
        "//tests/support:harness",
        "//tests/support:status",
        "@abseil-cpp//absl/cleanup",
        "@googletest//:gtest_main",
    ],
)
