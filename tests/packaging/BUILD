load("//tools:cc.bzl", "tbe_binary")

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
