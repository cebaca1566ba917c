load("//tools:cc.bzl", "tbe_binary", "tbe_library")

exports_files(
    ["tbe.h"],
    visibility = ["//:above_engines"],
)

tbe_library(
    name = "header",
    hdrs = ["tbe.h"],
    include_prefix = "tbe/capi",
    visibility = ["//visibility:public"],
)

# The CUDA runtime is linked in and hidden, so the library loads without a driver, and beside the
# runtime of another version.
tbe_binary(
    name = "libtbe.so",
    srcs = [
        "boundary.cc",
        "boundary.h",
        "engine.cc",
        "model.cc",
    ],
    additional_linker_inputs = ["exports.lds"],
    linkopts = [
        "-Wl,--version-script=$(location exports.lds)",
        "-Wl,-soname,libtbe.so",
        "-Wl,--gc-sections",
    ],
    linkshared = True,
    visibility = ["//visibility:public"],
    deps = [
        ":header",
        "//cuda:engine",
        "//device:select",
        "//tbe:descriptors",
        "//tbe:executor",
        "//tbe:model",
        "//tbe:remap",
        "//tbe:status_macros",
        "//tbe/file:model_file",
        "//tbe/file:quantize_table",
        "@abseil-cpp//absl/status",
        "@abseil-cpp//absl/status:statusor",
        "@abseil-cpp//absl/strings:string_view",
    ],
)
