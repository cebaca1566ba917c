load("//tools:cc.bzl", "tbe_binary", "tbe_test")

tbe_binary(
    name = "quickstart",
    srcs = ["quickstart.cc"],
    deps = ["//:cuda"],
)

tbe_test(
    name = "quickstart_test",
    srcs = ["quickstart_test.cc"],
    data = [
        "quickstart.cc",
        ":quickstart",
        "//:README.md",
    ],
    deps = [
        "@abseil-cpp//absl/strings",
        "@googletest//:gtest_main",
    ],
)
