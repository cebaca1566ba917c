load("//tools:cc.bzl", "tbe_binary", "tbe_test")

# The scripts here use tbe from outside the checkout: `.ci/run packaging` runs them.

# As this project builds it, for bazel_consumer.sh to compare with.
tbe_binary(
    name = "consumer",
    srcs = ["consumer.cc"],
    deps = [
        "//:cpu",
        "@abseil-cpp//absl/status",
        "@abseil-cpp//absl/strings",
    ],
)

tbe_test(
    name = "released_names_test",
    srcs = ["released_names_test.cc"],
    deps = [
        "//:cpu",
        "//capi:header",
        "@googletest//:gtest_main",
    ],
)
