load("//tools:cc.bzl", "tbe_library")

package(default_visibility = ["//:above_engines"])

# A general client, which gets commands to the right nodes of a cluster. It knows nothing of models.
tbe_library(
    name = "client",
    srcs = glob(["client/*.cc"]),
    hdrs = glob(["client/*.h"]),
    deps = [
        "//tbe:core",
        "@abseil-cpp//absl/strings:str_format",
        "@hiredis",
        "@openssl//:ssl",
    ],
)

# The way in which models are stored in a cluster. Users link it as //:valkey. It is linked whole,
# so that it overrides tbe/internal/missing_parts.cc.
tbe_library(
    name = "valkey",
    srcs = glob(["*.cc"]),
    hdrs = glob(["*.h"]),
    deps = [
        ":client",
        "//tbe:core",
        "@abseil-cpp//absl/cleanup",
        "@abseil-cpp//absl/strings:str_format",
        "@crc32c",
    ],
    alwayslink = True,
)
