load("//tools:cc.bzl", "tbe_library")
load("//tools:cuda.bzl", "HAVE_CUDA", "REQUIRES_CUDA", "cuda_library")

tbe_library(
    name = "engine",
    srcs = [
        "engine.cc",
        "quantize.cc",
    ] if HAVE_CUDA else ["no_toolkit.cc"],
    hdrs = [
        "engine.h",
        "quantize.h",
    ],
    implementation_deps = [
        ":context",
        ":kernels",
        ":runtime",
        ":upload",
        "//tbe:status_macros",
    ] if HAVE_CUDA else [],
    include_prefix = "tbe/cuda",
    visibility = ["//:above_engines"],
    deps = [
        "//quant:quantize",
        "//tbe:engine",
        "@abseil-cpp//absl/status",
        "@abseil-cpp//absl/status:statusor",
        "@abseil-cpp//absl/strings:string_view",
    ],
)

# Free of Abseil, which keeps nvcc quick.
cuda_library(
    name = "kernels",
    srcs = [
        "pooled.cu",
        "quantize_rows.cu",
        "scan_lengths.cu",
        "sequence.cu",
    ],
    hdrs = [
        "kernels.h",
        "record.h",
        "tuning.h",
    ],
    cuda_hdrs = glob(["*.cuh"]),
    visibility = [
        "//benchmarks:__pkg__",
        "//tests:__subpackages__",
    ],
    deps = [
        "//quant:recipe",
        "//tbe:descriptors",
    ],
)

tbe_library(
    name = "runtime",
    srcs = ["runtime.cc"],
    hdrs = ["runtime.h"],
    target_compatible_with = REQUIRES_CUDA,
    deps = [
        ":kernels",
        "//tbe:memory",
        "//tbe:status_macros",
        "@abseil-cpp//absl/status",
        "@abseil-cpp//absl/status:statusor",
    ],
)

tbe_library(
    name = "upload",
    srcs = ["upload.cc"],
    hdrs = ["upload.h"],
    deps = [
        ":kernels",
        ":runtime",
        "//tbe:model",
        "//tbe:status_macros",
        "@abseil-cpp//absl/status:statusor",
    ],
)

tbe_library(
    name = "launch_shape",
    srcs = ["launch_shape.cc"],
    hdrs = ["launch_shape.h"],
    visibility = ["//tests:__subpackages__"],
    deps = [
        ":kernels",
        "//tbe:engine",
    ],
)

tbe_library(
    name = "context",
    srcs = [
        "context.cc",
        "scratch.cc",
        "scratch.h",
        "timeline.cc",
        "timeline.h",
        "verdicts.cc",
        "verdicts.h",
    ],
    hdrs = ["context.h"],
    deps = [
        ":kernels",
        ":launch_shape",
        ":runtime",
        "//tbe:engine",
        "//tbe:log",
        "//tbe:status_macros",
        "//tbe:validate",
        "@abseil-cpp//absl/functional:function_ref",
        "@abseil-cpp//absl/status",
        "@abseil-cpp//absl/status:statusor",
    ],
)
