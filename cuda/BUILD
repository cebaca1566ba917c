load("//tools:cc.bzl", "tbe_library")
load("//tools:cuda.bzl", "REQUIRES_CUDA", "cuda_library")

# The device code. It includes no Abseil, which keeps nvcc quick.
cuda_library(
    name = "kernels",
    srcs = glob(["**/*.cu"]),
    hdrs = ["offload/fetch_kernels.h"] + glob(
        ["kernels/*.h"],
        exclude = ["kernels/launch_shape.h"],
    ),
    cuda_hdrs = glob(["kernels/*.cuh"]),
    visibility = ["//tests:__subpackages__"],
    deps = [
        "//quant:recipe",
        "//tbe:descriptors",
    ],
)

tbe_library(
    name = "launch_shape",
    srcs = ["kernels/launch_shape.cc"],
    hdrs = ["kernels/launch_shape.h"],
    visibility = ["//tests:__subpackages__"],
    deps = [
        ":kernels",
        "//tbe:public_headers",
    ],
)

# The host code. It is linked whole, so that it overrides tbe/internal/missing_parts.cc.
tbe_library(
    name = "engine",
    srcs = glob(
        [
            "**/*.cc",
            "**/*.h",
        ],
        exclude = [
            "kernels/*",
            "offload/fetch_kernels.h",
        ],
    ),
    target_compatible_with = REQUIRES_CUDA,
    visibility = ["//:__pkg__"],
    deps = [
        ":kernels",
        ":launch_shape",
        "//tbe:core",
    ],
    alwayslink = True,
)
