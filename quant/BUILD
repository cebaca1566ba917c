load("//tools:cc.bzl", "tbe_library")

# This folder knows what a row is, and nothing of tables. Its public headers are in //tbe/quant.
package(default_visibility = ["//:above_quant"])

# These headers need neither Abseil nor CUDA, so that the kernels of both devices can include them.
tbe_library(
    name = "recipe",
    hdrs = [
        "dispatch.h",
        "octets.h",
        "recipe.h",
        "row_fate.h",
    ],
    deps = ["//tbe/quant:format"],
)

tbe_library(
    name = "scalar",
    srcs = ["scalar.cc"],
    hdrs = [
        "float_env.h",
        "scalar.h",
    ],
    deps = [
        ":recipe",
        "//tbe/quant:format",
    ],
)

tbe_library(
    name = "quant",
    srcs = [
        "census.cc",
        "format.cc",
        "quantize.cc",
        "quantize_kernel.cc",
        "quantize_kernel.h",
    ],
    hdrs = ["census.h"],
    deps = [
        ":recipe",
        ":scalar",
        ":search",
        "//tbe/quant:quantize",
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
