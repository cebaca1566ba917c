load("//tools:cc.bzl", "tbe_library")
load("//tools:cuda.bzl", "HAVE_CUDA")

package(
    default_testonly = True,
    default_visibility = [
        "//examples:__pkg__",
        "//tests:__subpackages__",
    ],
)

tbe_library(
    name = "status",
    hdrs = ["status.h"],
    deps = [
        "@abseil-cpp//absl/status",
        "@abseil-cpp//absl/status:statusor",
        "@abseil-cpp//absl/strings",
        "@googletest//:gtest",
    ],
)

# Seeded tables and requests.
tbe_library(
    name = "data",
    srcs = [
        "batch.cc",
        "tables.cc",
    ],
    hdrs = [
        "batch.h",
        "random.h",
        "tables.h",
    ],
    deps = [
        ":status",
        "//tbe:core",
        "@abseil-cpp//absl/base",
        "@abseil-cpp//absl/strings",
        "@abseil-cpp//absl/strings:str_format",
    ],
)

tbe_library(
    name = "harness",
    srcs = [
        "backend.cc",
        "call.cc",
        "guarded_buffer.cc",
        "harness.cc",
        "memory_source.cc",
        "streams.cc" if HAVE_CUDA else "no_streams.cc",
    ],
    hdrs = [
        "backend.h",
        "call.h",
        "guarded_buffer.h",
        "harness.h",
        "memory_source.h",
        "streams.h",
    ] + (["expect_cuda.h"] if HAVE_CUDA else []),
    local_defines = ["TBE_CUDA_BUILD=%d" % (1 if HAVE_CUDA else 0)],
    deps = [
        ":data",
        ":status",
        "//:cuda",
        "//tbe:core",
        "@abseil-cpp//absl/functional:function_ref",
        "@abseil-cpp//absl/strings",
        "@abseil-cpp//absl/strings:str_format",
        "@googletest//:gtest",
    ] + (["@tbe_cuda//:cudart"] if HAVE_CUDA else []),
)

tbe_library(
    name = "operator_new",
    srcs = ["operator_new.cc"],
    hdrs = ["operator_new.h"],
    alwayslink = True,
)
