load("@rules_cc//cc:cc_library.bzl", "cc_library")

# The sources include the header that CMake would write. Its settings are the defines below.
genrule(
    name = "config",
    outs = ["include/crc32c/crc32c_config.h"],
    cmd = "touch $@",
)

cc_library(
    name = "crc32c",
    srcs = glob(["src/*.h"]) + [
        "src/crc32c.cc",
        "src/crc32c_portable.cc",
        "src/crc32c_sse42.cc",
        ":config",
    ],
    hdrs = ["include/crc32c/crc32c.h"],
    copts = ["-DHAVE_BUILTIN_PREFETCH"] + select({
        "@platforms//cpu:x86_64": [
            "-DHAVE_SSE42",
            "-msse4.2",
        ],
        "//conditions:default": [],
    }),
    includes = ["include"],
    visibility = ["//visibility:public"],
)
