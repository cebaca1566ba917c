load("//tools:cc.bzl", "tbe_test")

package(default_testonly = True)

# All that lies beneath the engines.
tbe_test(
    name = "core_test",
    srcs = [
        "id_rule_test.cc",
        "model_test.cc",
        "plan_test.cc",
        "reference_test.cc",
        "scalar_test.cc",
        "validate_test.cc",
    ],
    deps = [
        "//tbe:core",
        "//tests/support:data",
        "//tests/support:status",
        "@abseil-cpp//absl/base",
        "@googletest//:gtest_main",
    ],
)

tbe_test(
    name = "device_test",
    srcs = ["device_test.cc"],
    deps = [
        "//:cuda",
        "//tests/support:harness",
        "//tests/support:status",
        "@googletest//:gtest_main",
    ],
)

tbe_test(
    name = "fork_test",
    size = "medium",
    srcs = ["fork_test.cc"],
    deps = [
        "//:cpu",
        "//tests/support:status",
        "@googletest//:gtest_main",
    ],
)
