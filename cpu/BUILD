load("//tools:cc.bzl", "tbe_library")

# The inner loops, once for each instruction set.
tbe_library(
    name = "kernels",
    srcs = [
        "scalar_kernels.cc",
        "vector_kernels.cc",
    ],
    hdrs = [
        "kernels.h",
        "prefetch.h",
    ] + glob(["*-inl.h"]),
    include_prefix = "tbe/cpu",
    visibility = ["//tests/cpu:__pkg__"],
    deps = [
        "//quant:scalar",
        "//tbe:descriptors",
        "@highway//:hwy",
    ],
)

# From a checked request to calls of the kernels. Like them it links no Abseil.
tbe_library(
    name = "worker",
    srcs = [
        "row_window.cc",
        "schedule.cc",
        "worker.cc",
    ],
    hdrs = [
        "lookup.h",
        "row_window.h",
        "schedule.h",
        "worker.h",
    ],
    include_prefix = "tbe/cpu",
    visibility = ["//tests/cpu:__pkg__"],
    deps = [
        ":kernels",
        "//tbe:descriptors",
    ],
)

tbe_library(
    name = "context",
    srcs = [
        "context.cc",
        "staging.cc",
    ],
    hdrs = [
        "context.h",
        "staging.h",
    ],
    include_prefix = "tbe/cpu",
    deps = [
        ":kernels",
        ":worker",
        "//quant:float_env",
        "//tbe:engine",
        "//tbe:executor",
        "//tbe:key_index",
        "//tbe:row_source",
        "//tbe:status_macros",
        "//tbe:store",
        "//tbe:validate",
        "//tbe:work",
        "@abseil-cpp//absl/status",
        "@abseil-cpp//absl/status:statusor",
        "@highway//:hwy",
    ],
)

tbe_library(
    name = "engine",
    srcs = ["engine.cc"],
    hdrs = ["engine.h"],
    include_prefix = "tbe/cpu",
    visibility = ["//:above_engines"],
    deps = [
        ":context",
        ":kernels",
        "//tbe:engine",
        "//tbe:executor",
        "//tbe:status_macros",
        "//tbe:transfer",
        "//tbe:work",
        "@abseil-cpp//absl/status:statusor",
        "@abseil-cpp//absl/strings",
    ],
)
