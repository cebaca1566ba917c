load("//tools:cc.bzl", "tbe_library")

# What a row is. Nothing here knows of tables.
package(default_visibility = ["//:above_quant"])

tbe_library(
    name = "format",
    hdrs = ["format.h"],
    include_prefix = "tbe/quant",
)

tbe_library(
    name = "float_env",
    hdrs = ["float_env.h"],
    include_prefix = "tbe/quant",
)

tbe_library(
    name = "scalar",
    srcs = ["scalar.cc"],
    hdrs = ["scalar.h"],
    include_prefix = "tbe/quant",
    deps = [
        ":format",
        "@abseil-cpp//absl/base",
    ],
)

tbe_library(
    name = "recipe",
    hdrs = [
        "recipe.h",
        "row_fate.h",
    ],
    include_prefix = "tbe/quant",
    deps = [":format"],
)

tbe_library(
    name = "quantize",
    srcs = [
        "census.cc",
        "quantize.cc",
        "quantize_kernel.cc",
        "quantize_kernel.h",
    ],
    hdrs = [
        "census.h",
        "quantize.h",
    ],
    include_prefix = "tbe/quant",
    deps = [
        ":float_env",
        ":format",
        ":recipe",
        ":search",
        "@abseil-cpp//absl/status",
        "@abseil-cpp//absl/strings",
        "@highway//:hwy",
    ],
)

tbe_library(
    name = "search",
    textual_hdrs = ["search-inl.h"],
    visibility = ["//visibility:private"],
    deps = [
        ":recipe",
        "@highway//:hwy",
    ],
)
