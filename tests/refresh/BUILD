load("//tools:cc.bzl", "UNOPTIMIZED", "tbe_library", "tbe_test")

package(default_testonly = True)

tbe_library(
    name = "feature_options",
    srcs = ["feature_options.cc"],
    hdrs = ["feature_options.h"],
    visibility = ["//tests/valkey:__pkg__"],
    deps = [
        "//tbe:core",
        "//tests/support:data",
        "//tests/support:status",
    ],
)

tbe_library(
    name = "refresh_fixture",
    srcs = glob(
        ["*.cc"],
        exclude = [
            "*_test.cc",
            "feature_options.cc",
        ],
    ),
    hdrs = glob(
        ["*.h"],
        exclude = ["feature_options.h"],
    ),
    deps = [
        "//:cuda",
        "//tbe:core",
        "//tests/files",
        "//tests/support:harness",
        "//tests/support:status",
        "@abseil-cpp//absl/functional:function_ref",
        "@abseil-cpp//absl/strings",
        "@googletest//:gtest",
    ],
)

# Swaps, updates, placement, and the faults that they meet. Its tests end in /cpu or /gpu.
tbe_test(
    name = "refresh_test",
    size = "medium",
    srcs = glob(
        ["*_test.cc"],
        exclude = ["soak_test.cc"],
    ),
    copts = UNOPTIMIZED,
    deps = [
        ":feature_options",
        ":refresh_fixture",
        "//tbe:core",
        "//tests/support:harness",
        "//tests/support:operator_new",
        "@abseil-cpp//absl/strings",
        "@googletest//:gtest_main",
    ],
)

# TBE_SOAK_SECONDS sets the length of each of its tests.
tbe_test(
    name = "soak_test",
    size = "medium",
    srcs = ["soak_test.cc"],
    deps = [
        ":refresh_fixture",
        "//tbe:core",
        "@abseil-cpp//absl/cleanup",
        "@abseil-cpp//absl/strings:str_format",
        "@googletest//:gtest_main",
    ],
)
