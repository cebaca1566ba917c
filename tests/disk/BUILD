load("//tools:cc.bzl", "UNOPTIMIZED", "tbe_library", "tbe_test")

package(default_testonly = True)

tbe_library(
    name = "restricted",
    srcs = ["restricted.cc"],
    hdrs = ["restricted.h"],
    copts = UNOPTIMIZED,
    visibility = ["//benchmarks/disk:__pkg__"],
    deps = [
        "//:cpu",
        "//tests/support:status",
        "@abseil-cpp//absl/functional:function_ref",
        "@liburing",
    ],
)

tbe_test(
    name = "conformance_test",
    size = "medium",
    srcs = ["conformance_main.cc"],
    copts = UNOPTIMIZED,
    deps = [
        ":restricted",
        "//:cuda",
        "//tbe:core",
        "//tests/conformance",
        "//tests/support:harness",
        "//tests/support:status",
        "@abseil-cpp//absl/strings",
        "@googletest//:gtest",
    ],
)

tbe_test(
    name = "disk_test",
    size = "medium",
    srcs = ["disk_test.cc"],
    copts = UNOPTIMIZED,
    deps = [
        ":restricted",
        "//:cuda",
        "//tbe:core",
        "//tests/files",
        "//tests/support:harness",
        "//tests/support:status",
        "@abseil-cpp//absl/strings",
        "@googletest//:gtest_main",
    ],
)
