load("//tools:cc.bzl", "tbe_library", "tbe_test")

package(default_testonly = True)

tbe_library(
    name = "files",
    srcs = ["files.cc"],
    hdrs = ["files.h"],
    visibility = ["//tests:__subpackages__"],
    deps = [
        "//tbe:core",
        "//tests/support:status",
        "@googletest//:gtest",
    ],
)

tbe_test(
    name = "quantize_test",
    srcs = ["quantize_test.cc"],
    deps = [
        ":files",
        "//quant:recipe",
        "//tbe:core",
        "//tests/support:data",
        "//tests/support:status",
        "@abseil-cpp//absl/strings",
        "@googletest//:gtest_main",
        "@highway//:hwy",
    ],
)

tbe_test(
    name = "file_test",
    size = "medium",
    srcs = [
        "budget_test.cc",
        "checkpoint_test.cc",
        "convert_test.cc",
        "distributed_test.cc",
        "features_json_test.cc",
        "model_file_test.cc",
        "replacement_test.cc",
        "safetensors_test.cc",
        "table_names_test.cc",
    ],
    data = [
        "version1.tbe",
        "version2.tbe",
    ],
    # The sandbox has only one user, so even root could not give a file to another owner there.
    tags = ["no-sandbox"],
    deps = [
        ":files",
        "//tbe:core",
        "//tests/support:data",
        "//tests/support:status",
        "@abseil-cpp//absl/strings",
        "@googletest//:gtest_main",
    ],
)

tbe_test(
    name = "command_test",
    size = "medium",
    srcs = [
        "command.h",
        "command_ranking_test.cc",
        "command_test.cc",
    ],
    data = ["//cli:tbe"],
    deps = [
        ":files",
        "//tbe:core",
        "//tests/support:status",
        "@abseil-cpp//absl/strings",
        "@googletest//:gtest_main",
    ],
)
