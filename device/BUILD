load("//tools:cc.bzl", "tbe_library")

# What spans both engines.
package(default_visibility = ["//:above_engines"])

tbe_library(
    name = "select",
    srcs = ["select.cc"],
    hdrs = ["select.h"],
    include_prefix = "tbe/device",
    deps = [
        "//cpu:engine",
        "//cuda:engine",
        "//tbe:log",
        "//tbe:status_macros",
        "//tbe:work",
        "@abseil-cpp//absl/status:statusor",
        "@abseil-cpp//absl/strings",
        "@abseil-cpp//absl/strings:string_view",
    ],
)

tbe_library(
    name = "host_lookup",
    srcs = ["host_lookup.cc"],
    hdrs = ["host_lookup.h"],
    include_prefix = "tbe/device",
    deps = [
        "//tbe:engine",
        "//tbe:status_macros",
        "//tbe:validate",
        "@abseil-cpp//absl/status",
    ],
)
