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
        "//tests/support:streams",
        "@abseil-cpp//absl/strings",
        "@googletest//:gtest_main",
        "@tbe_cuda//:cudart",
    ],
)

tbe_library(
    name = "refresh_fixture",
    srcs = glob(
        ["refresh/*.cc"],
        exclude = ["refresh/*_test.cc"],
    ),
    hdrs = glob(["refresh/*.h"]),
    deps = [
        "//device:select",
        "//tbe:remap",
        "//tbe/file:model_file",
        "//tbe/file:quantize_table",
        "//tests/files",
        "//tests/support:harness",
        "//tests/support:status",
        "//tests/support:streams",
        "@abseil-cpp//absl/functional:function_ref",
        "@abseil-cpp//absl/strings",
        "@googletest//:gtest",
    ],
)

# Swaps, updates, placement, and the faults that they meet. Its tests end in /cpu or /gpu.
tbe_test(
    name = "refresh_test",
    size = "medium",
    srcs = glob(["refresh/*_test.cc"]),
    copts = ["-O0"],  # for the time it takes to compile
    deps = [
        ":refresh_fixture",
        "//tbe:cancel",
        "//tbe:executor",
        "//tbe:host_memory",
        "//tbe:remap",
        "//tbe:row_source",
        "//tbe:status_macros",
        "//tests/support:harness",
        "//tests/support:operator_new",
        "@abseil-cpp//absl/strings",
        "@googletest//:gtest_main",
    ],
)

# TBE_SOAK_SECONDS sets the length of each of its tests.
tbe_test(
    name = "soak_test",
    size = "medium",
    srcs = ["soak_test.cc"],
    deps = [
        ":refresh_fixture",
        "//tbe:remap",
        "//tbe:status_macros",
        "@abseil-cpp//absl/strings:str_format",
        "@googletest//:gtest_main",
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
        "//tbe:model",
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
