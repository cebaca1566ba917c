load("@rules_cc//cc:cc_library.bzl", "cc_library")

cc_library(
    name = "json",
    hdrs = glob(["include/**"]),
    includes = ["include"],
    visibility = ["//visibility:public"],
)
