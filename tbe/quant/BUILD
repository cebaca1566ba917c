load("//tools:cc.bzl", "tbe_library")

# The public headers of //quant.
package(default_visibility = [
    "//:above_quant",
    "//quant:__pkg__",
])

tbe_library(
    name = "format",
    hdrs = ["format.h"],
)

tbe_library(
    name = "quantize",
    hdrs = ["quantize.h"],
    deps = [
        ":format",
        "@abseil-cpp//absl/status",
    ],
)
