load("//tools:cc.bzl", "tbe_binary", "tbe_test")
load("//tools:cuda.bzl", "HAVE_CUDA", "REQUIRES_CUDA")

tbe_binary(
    name = "quickstart",
    srcs = ["quickstart.cc"],
    deps = ["//:cpu"],
)

tbe_binary(
    name = "server",
    srcs = ["server.cc"],
    deps = ["//:cpu"],
)

tbe_binary(
    name = "ranking",
    srcs = ["ranking.cc"],
    deps = ["//:cpu"],
)

tbe_binary(
    name = "gpu_stream",
    srcs = ["gpu_stream.cc"],
    target_compatible_with = REQUIRES_CUDA,
    deps = [
        "//:cuda",
        "@tbe_cuda//:cudart",
    ],
)

tbe_test(
    name = "examples_test",
    srcs = ["examples_test.cc"],
    data = glob([
        "*.cc",
        "cmake/*",
    ]) + [
        ":quickstart",
        ":ranking",
        ":server",
        "//:README.md",
        "//docs:guides",
        "//tbe:tbe.h",
    ] + ([":gpu_stream"] if HAVE_CUDA else []),
    deps = [
        "//tests/support:harness",
        "@abseil-cpp//absl/strings",
        "@googletest//:gtest_main",
    ],
)
