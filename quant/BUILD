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
