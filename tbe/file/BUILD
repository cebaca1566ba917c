load("//tools:cc.bzl", "tbe_library")

# Making models: from floats, from checkpoints, and from and to the model file.
package(default_visibility = ["//:above_engines"])

tbe_library(
    name = "work",
    srcs = ["work.cc"],
    hdrs = ["work.h"],
    deps = [
        "//tbe:executor",
        "@abseil-cpp//absl/functional:function_ref",
        "@abseil-cpp//absl/status",
    ],
)

tbe_library(
    name = "quantize_table",
    srcs = ["quantize_table.cc"],
    hdrs = ["quantize_table.h"],
    deps = [
        ":work",
        "//quant:quantize",
        "//tbe:executor",
        "//tbe:memory",
        "//tbe:model",
        "//tbe:status_macros",
        "@abseil-cpp//absl/status:statusor",
    ],
)
