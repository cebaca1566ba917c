load("//tools:cc.bzl", "tbe_library")

tbe_library(
    name = "engine",
    srcs = ["no_toolkit.cc"],
    hdrs = ["engine.h"],
    include_prefix = "tbe/cuda",
    visibility = ["//:above_engines"],
    deps = [
        "//tbe:engine",
        "@abseil-cpp//absl/status",
        "@abseil-cpp//absl/status:statusor",
    ],
)
