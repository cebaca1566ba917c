load("//tools:cc.bzl", "tbe_library", "tbe_test")

package(default_testonly = True)

tbe_library(
    name = "digests",
    srcs = ["digests.cc"],
    hdrs = ["digests.h"],
    deps = ["//tbe:descriptors"],
)

tbe_test(
    name = "digest_test",
    srcs = ["digest_test.cc"],
    deps = [
        ":digests",
        "//:cpu",
        "//tbe:core",
        "//tests/support:status",
        "@googletest//:gtest_main",
    ],
)

# The program that aarch64.sh cross-compiles, on this machine.
tbe_test(
    name = "kernel_digest_test",
    srcs = ["digest_main.cc"],
    deps = [
        ":digests",
        "//cpu:kernels",
        "//cpu:worker",
        "//quant:scalar",
    ],
)

tbe_test(
    name = "serving_test",
    srcs = ["serving_test.cc"],
    deps = [
        "//:cpu",
        "//tbe:core",
        "//tests/support:data",
        "//tests/support:operator_new",
        "//tests/support:status",
        "@googletest//:gtest_main",
    ],
)

tbe_test(
    name = "executor_test",
    srcs = ["executor_test.cc"],
    deps = [
        "//tbe:core",
        "//tests/support:status",
        "@googletest//:gtest_main",
    ],
)

tbe_test(
    name = "tiles_test",
    srcs = ["tiles_test.cc"],
    deps = [
        "//tests/support:harness",
        "@googletest//:gtest_main",
    ],
)
