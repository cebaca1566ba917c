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

tbe_library(
    name = "functions",
    srcs = [
        "boundary.cc",
        "cancel.cc",
        "convert.cc",
        "engine.cc",
        "lookup.cc",
        "model.cc",
        "refresh.cc",
        "stats.cc",
    ],
    hdrs = ["boundary.h"],
    deps = [
        ":header",
        "//cuda:engine",
        "//device:host_lookup",
        "//device:select",
        "//quant:quantize",
        "//tbe:cancel",
        "//tbe:descriptors",
        "//tbe:engine",
        "//tbe:executor",
        "//tbe:model",
        "//tbe:remap",
        "//tbe:status_macros",
        "//tbe/file:check_packed",
        "//tbe/file:convert",
        "//tbe/file:model_file",
        "//tbe/file:quantize_table",
        "@abseil-cpp//absl/status",
        "@abseil-cpp//absl/status:statusor",
        "@abseil-cpp//absl/strings:string_view",
    ],
    alwayslink = True,
)

# tbe_model_publish, with the client and without.
[tbe_library(
    name = name,
    srcs = [name + ".cc"],
    deps = [":functions"] + client,
    alwayslink = True,
) for name, client in {
    "no_client": [],
    "publish": ["//:valkey"],
}.items()]

# The CUDA runtime is linked in and hidden, so the library loads without a driver, and beside the
# runtime of another version. The archive has the numbered name, whose number rises when a program
# that was linked earlier would no longer work.
#
# libtbe_valkey is libtbe with the client of a cluster. A program links one or the other.
[tbe_binary(
    name = soname,
    additional_linker_inputs = ["exports.lds"],
    linkopts = [
        "-Wl,--version-script=$(location exports.lds)",
        "-Wl,-soname," + soname,
        "-Wl,--gc-sections",
    ],
    linkshared = True,
    visibility = ["//visibility:public"],
    deps = [":publish" if "valkey" in soname else ":no_client"],
) for soname in [
    "libtbe.so",
    "libtbe.so.0",
    "libtbe_valkey.so",
    "libtbe_valkey.so.0",
]]
