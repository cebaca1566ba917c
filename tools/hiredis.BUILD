load("@rules_cc//cc:cc_library.bzl", "cc_library")

cc_library(
    name = "hiredis",
    srcs = glob(
        ["*.c"],
        exclude = [
            "dict.c",
            "ssl.c",
            "test.c",
        ],
    ),
    hdrs = glob(["*.h"]),
    include_prefix = "hiredis",
    textual_hdrs = ["dict.c"],  # async.c includes it
    visibility = ["//visibility:public"],
)
