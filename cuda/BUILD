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
        ":tables",
        ":upload",
        "//tbe:status_macros",
        "//tbe:work",
    ] if HAVE_CUDA else [],
    include_prefix = "tbe/cuda",
    visibility = ["//:above_engines"],
    deps = [
        ":options",
        "//quant:quantize",
        "//tbe:engine",
        "@abseil-cpp//absl/status",
        "@abseil-cpp//absl/status:statusor",
        "@abseil-cpp//absl/strings:string_view",
    ],
)

tbe_library(
    name = "options",
    hdrs = ["options.h"],
    include_prefix = "tbe/cuda",
    deps = [
        "//tbe:engine",
        "//tbe:executor",
    ],
)

# Free of Abseil, which keeps nvcc quick.
cuda_library(
    name = "kernels",
    srcs = [
        "pooled.cu",
        "quantize_rows.cu",
        "refresh.cu",
        "scan_lengths.cu",
        "sequence.cu",
        "staging_kernels.cu",
    ],
    hdrs = [
        "kernels.h",
        "quantize_rows.h",
        "record.h",
        "staging_kernels.h",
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
    srcs = [
        "runtime.cc",
        "timeline.cc",
    ],
    hdrs = [
        "runtime.h",
        "timeline.h",
    ],
    target_compatible_with = REQUIRES_CUDA,
    deps = [
        ":kernels",
        "//tbe:memory",
        "//tbe:status_macros",
        "@abseil-cpp//absl/functional:function_ref",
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
        "//tbe:row_source",
        "//tbe:status_macros",
        "//tbe:transfer",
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

# Where the tables are, and how they change.
tbe_library(
    name = "tables",
    srcs = [
        "feature_writer.cc",
        "gpu_tables.cc",
        "graph_tables.cc",
        "placement.cc",
        "row_cache.cc",
        "scratch.cc",
        "staged_writes.cc",
    ],
    hdrs = [
        "feature_writer.h",
        "gpu_tables.h",
        "graph_tables.h",
        "placement.h",
        "row_cache.h",
        "scratch.h",
        "staged_writes.h",
    ],
    deps = [
        ":kernels",
        ":launch_shape",
        ":options",
        ":runtime",
        ":upload",
        "//tbe:log",
        "//tbe:status_macros",
        "//tbe:store",
        "//tbe:transfer",
        "@abseil-cpp//absl/functional:function_ref",
        "@abseil-cpp//absl/status",
        "@abseil-cpp//absl/status:statusor",
        "@abseil-cpp//absl/strings",
        "@abseil-cpp//absl/types:span",
    ],
)

tbe_library(
    name = "context",
    srcs = [
        "captures.cc",
        "captures.h",
        "context.cc",
        "follower.cc",
        "follower.h",
        "gatherer.cc",
        "gatherer.h",
        "monitor.cc",
        "staging.cc",
        "staging.h",
        "verdicts.cc",
        "verdicts.h",
    ],
    hdrs = [
        "context.h",
        "monitor.h",
    ],
    deps = [
        ":kernels",
        ":launch_shape",
        ":runtime",
        ":tables",
        "//tbe:engine",
        "//tbe:executor",
        "//tbe:host_rows",
        "//tbe:log",
        "//tbe:row_source",
        "//tbe:status_macros",
        "//tbe:store",
        "//tbe:validate",
        "//tbe:work",
        "@abseil-cpp//absl/functional:function_ref",
        "@abseil-cpp//absl/status",
        "@abseil-cpp//absl/status:statusor",
    ],
)
