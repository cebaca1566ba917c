load("//tools:cc.bzl", "tbe_binary", "tbe_library")

tbe_library(
    name = "header",
    visibility = ["//visibility:public"],
    deps = ["//tbe:c_header"],
)

# The C functions. They only convert their arguments, and call the C++ library.
tbe_library(
    name = "functions",
    srcs = glob([
        "*.cc",
        "*.h",
    ]),
    deps = [
        ":header",
        "//:cuda",
    ],
    alwayslink = True,
)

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
    deps = [":functions"] + (["//:valkey"] if "valkey" in soname else []),
) for soname in [
    "libtbe.so",
    "libtbe.so.0",
    "libtbe_valkey.so",
    "libtbe_valkey.so.0",
]]
