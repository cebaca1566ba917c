load("//tools:cc.bzl", "tbe_library", "tbe_test")

package(default_testonly = True)

tbe_library(
    name = "files",
    srcs = ["files.cc"],
    hdrs = ["files.h"],
    visibility = ["//tests:__subpackages__"],
    deps = [
        "//quant:scalar",
        "//tbe:model",
        "//tbe/file:safetensors",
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
        "//quant:scalar",
        "//tbe/file:quantize_table",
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
        "convert_test.cc",
        "model_file_test.cc",
        "safetensors_test.cc",
    ],
    data = ["version1.tbe"],
    deps = [
        ":files",
        "//tbe:remap",
        "//tbe/file:convert",
        "//tbe/file:io",
        "//tbe/file:json",
        "//tbe/file:model_file",
        "//tbe/file:quantize_table",
        "//tests/support:data",
        "//tests/support:status",
        "@abseil-cpp//absl/strings",
        "@googletest//:gtest_main",
    ],
)

tbe_test(
    name = "command_test",
    size = "medium",
    srcs = ["command_test.cc"],
    data = ["//cli:tbe"],
    deps = [
        ":files",
        "//tbe/file:json",
        "//tests/support:status",
        "@abseil-cpp//absl/strings",
        "@googletest//:gtest_main",
    ],
)
