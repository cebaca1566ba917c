load("//tools:cc.bzl", "tbe_library")

# The inner loops, which are compiled once for each instruction set.
tbe_library(
    name = "kernels",
    srcs = glob(["kernels/*.cc"]),
    hdrs = glob(["kernels/*.h"]),
    # A short loop that happens to cross a cache line is a sixth slower on Zen 3.
    copts = ["-falign-loops=64"],
    visibility = ["//tests/cpu:__pkg__"],
    deps = [
        "//quant:recipe",
        "//quant:scalar",
        "//tbe:descriptors",
        "@highway//:hwy",
    ],
)

# The steps from a checked request to calls of the kernels. Like the kernels, they link no Abseil.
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
    visibility = ["//tests/cpu:__pkg__"],
    deps = [
        ":kernels",
        "//quant:recipe",
        "//quant:scalar",
        "//tbe:descriptors",
    ],
)

tbe_library(
    name = "engine",
    srcs = [
        "context.cc",
        "context.h",
        "engine.cc",
        "output_map.cc",
        "output_map.h",
        "remote_rows.cc",
        "remote_rows.h",
        "ticket.cc",
        "ticket.h",
    ],
    visibility = ["//tbe:__pkg__"],
    deps = [
        ":kernels",
        ":worker",
        "//tbe:core",
        "@highway//:hwy",
    ],
)
