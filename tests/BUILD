load("//tools:cc.bzl", "tbe_library", "tbe_test")
load("//tools:cuda.bzl", "REQUIRES_CUDA")

package(default_testonly = True)

# Every backend against the scalar reference. Its tests end in /cpu or /gpu.
tbe_library(
    name = "conformance",
    srcs = glob(["conformance/*.cc"]),
    visibility = ["//tests/valkey:__pkg__"],
    deps = [
        "//quant:float_env",
        "//tests/support:harness",
        "//tests/support:status",
        "@abseil-cpp//absl/cleanup",
        "@googletest//:gtest",
    ],
    alwayslink = True,
)

tbe_test(
    name = "conformance_test",
    size = "medium",
    deps = [
        ":conformance",
        "@googletest//:gtest_main",
    ],
)

tbe_test(
    name = "gpu_test",
    srcs = [
        "gpu_quantize_test.cc",
        "gpu_test.cc",
    ],
    target_compatible_with = REQUIRES_CUDA,
    deps = [
        "//device:host_lookup",
        "//device:select",
        "//quant:scalar",
        "//tbe:status_macros",
        "//tests/support:harness",
        "//tests/support:status",
        "@abseil-cpp//absl/functional:function_ref",
        "@abseil-cpp//absl/strings",
        "@googletest//:gtest_main",
        "@tbe_cuda//:cudart",
    ],
)

# Needs 5 GiB of host memory, and 11 GiB on a GPU.
tbe_test(
    name = "huge_test",
    size = "medium",
    srcs = ["huge_test.cc"],
    tags = ["huge"],
    deps = [
        "//device:select",
        "//tests/support:harness",
        "//tests/support:status",
        "@googletest//:gtest_main",
    ],
)

tbe_test(
    name = "device_test",
    srcs = ["device_test.cc"],
    deps = [
        "//device:host_lookup",
        "//device:select",
        "//tests/support:harness",
        "//tests/support:status",
        "@googletest//:gtest_main",
    ],
)

# All that lies beneath the engines.
tbe_test(
    name = "core_test",
    srcs = [
        "model_test.cc",
        "reference_test.cc",
        "scalar_test.cc",
        "validate_test.cc",
    ],
    deps = [
        "//quant:scalar",
        "//tbe:engine",
        "//tbe:model",
        "//tbe:reference",
        "//tbe:validate",
        "//tests/support:data",
        "//tests/support:status",
        "@abseil-cpp//absl/base",
        "@googletest//:gtest_main",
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
