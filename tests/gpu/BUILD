load("//tools:cc.bzl", "tbe_test")
load("//tools:cuda.bzl", "REQUIRES_CUDA")

package(default_testonly = True)

tbe_test(
    name = "gpu_test",
    srcs = [
        "gpu_test.cc",
        "quantize_test.cc",
    ],
    target_compatible_with = REQUIRES_CUDA,
    deps = [
        "//:cuda",
        "//tbe:core",
        "//tests/support:harness",
        "//tests/support:status",
        "@abseil-cpp//absl/strings",
        "@googletest//:gtest_main",
        "@tbe_cuda//:cudart",
    ],
)

tbe_test(
    name = "launch_shape_test",
    srcs = ["launch_shape_test.cc"],
    deps = [
        "//cuda:kernels",
        "//cuda:launch_shape",
        "//tests/support:harness",
        "//tests/support:status",
        "@googletest//:gtest_main",
    ],
)
