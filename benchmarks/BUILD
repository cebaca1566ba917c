load("//tools:cc.bzl", "tbe_binary", "tbe_library")
load("//tools:cuda.bzl", "cuda_library")

package(default_visibility = ["//:above_engines"])

genrule(
    name = "workloads_inc",
    srcs = ["workloads.json"],
    outs = ["workloads.inc"],
    cmd = "(echo 'R\"json('; cat $<; echo ')json\"') >$@",
)

tbe_library(
    name = "workload",
    srcs = [
        "workload.cc",
        "workloads.inc",
    ],
    hdrs = ["workload.h"],
    copts = ["-O0"],  # parsed once; the JSON library is slow to optimize
    deps = [
        "//quant:format",
        "@nlohmann_json//:json",
    ],
)

tbe_library(
    name = "synthetic",
    hdrs = [
        "segment.h",
        "synthetic.h",
    ],
    deps = ["//tbe:descriptors"],
)

tbe_library(
    name = "scenario",
    srcs = [
        "device.cc",
        "scenario.cc",
    ],
    hdrs = [
        "device.h",
        "scenario.h",
    ],
    deps = [
        ":synthetic",
        ":workload",
        "//tbe:engine",
        "//tbe:executor",
        "//tbe:memory",
        "//tbe:reference",
        "//tbe:status_macros",
        "//tbe:work",
        "@abseil-cpp//absl/status",
        "@abseil-cpp//absl/status:statusor",
        "@abseil-cpp//absl/strings:str_format",
    ],
)

tbe_library(
    name = "timing",
    hdrs = ["timing.h"],
)

tbe_library(
    name = "suite",
    srcs = ["suite.cc"],
    hdrs = ["suite.h"],
    deps = [
        ":scenario",
        ":timing",
        "@abseil-cpp//absl/status",
        "@google_benchmark//:benchmark",
    ],
)

cuda_library(
    name = "gpu_kernels",
    srcs = ["gpu_kernels.cu"],
    hdrs = ["gpu_kernels.h"],
    deps = [":synthetic"],
)

tbe_library(
    name = "gpu_harness",
    srcs = ["gpu_harness.cc"],
    hdrs = ["gpu_harness.h"],
    deps = [
        ":gpu_kernels",
        ":scenario",
        "//tbe:status_macros",
        "@abseil-cpp//absl/cleanup",
        "@abseil-cpp//absl/functional:function_ref",
        "@abseil-cpp//absl/status",
        "@abseil-cpp//absl/status:statusor",
    ],
)

tbe_library(
    name = "client",
    srcs = ["client.cc"],
    hdrs = ["client.h"],
    linkopts = ["-pthread"],
    deps = [
        ":gpu_harness",
        ":scenario",
        ":timing",
        "//tbe:engine",
        "//tbe:status_macros",
        "@abseil-cpp//absl/functional:function_ref",
        "@abseil-cpp//absl/status",
        "@abseil-cpp//absl/status:statusor",
        "@abseil-cpp//absl/types:span",
    ],
)

tbe_binary(
    name = "gpu_benchmark",
    srcs = ["gpu_benchmark.cc"],
    deps = [
        ":gpu_harness",
        ":suite",
        "//cuda:engine",
        "//tbe:status_macros",
        "@abseil-cpp//absl/strings:str_format",
    ],
)

tbe_binary(
    name = "latency_benchmark",
    srcs = ["latency_benchmark.cc"],
    deps = [
        ":client",
        ":gpu_harness",
        ":gpu_kernels",
        ":suite",
        "//cuda:engine",
        "//tbe:status_macros",
    ],
)

tbe_binary(
    name = "refresh_benchmark",
    srcs = ["refresh_benchmark.cc"],
    deps = [
        ":client",
        ":gpu_harness",
        ":suite",
        ":timing",
        "//cpu:engine",
        "//cuda:engine",
        "//quant:quantize",
        "//tbe:status_macros",
        "@abseil-cpp//absl/flags:flag",
        "@abseil-cpp//absl/flags:parse",
    ],
)

tbe_binary(
    name = "load_benchmark",
    srcs = ["load_benchmark.cc"],
    deps = [
        ":gpu_harness",
        ":suite",
        ":timing",
        "//cpu:engine",
        "//cuda:engine",
        "//tbe:status_macros",
        "//tbe/file:model_file",
        "@abseil-cpp//absl/cleanup",
        "@abseil-cpp//absl/flags:flag",
        "@abseil-cpp//absl/flags:parse",
    ],
)

tbe_binary(
    name = "host_benchmark",
    srcs = ["host_benchmark.cc"],
    deps = [
        ":client",
        ":gpu_harness",
        ":gpu_kernels",
        ":suite",
        ":timing",
        "//cpu:engine",
        "//cuda:engine",
        "//tbe:status_macros",
        "@abseil-cpp//absl/flags:flag",
        "@abseil-cpp//absl/flags:parse",
    ],
)

tbe_binary(
    name = "libtbe_floor.so",
    srcs = ["floor_library.cc"],
    linkshared = True,
    deps = [":gpu_kernels"],
)

tbe_library(
    name = "cpu_floor",
    srcs = ["cpu_floor.cc"],
    hdrs = ["cpu_floor.h"],
    deps = [
        ":synthetic",
        "//tbe:executor",
        "@abseil-cpp//absl/types:span",
    ],
)

tbe_binary(
    name = "libtbe_cpu_floor.so",
    srcs = ["cpu_floor_library.cc"],
    linkshared = True,
    deps = [":cpu_floor"],
)

tbe_binary(
    name = "libhide_avx512.so",
    srcs = ["hide_avx512.cc"],
    linkshared = True,
)

# What peers/cpu.py loads.
filegroup(
    name = "cpu_peers",
    srcs = [
        ":libhide_avx512.so",
        ":libtbe_cpu_floor.so",
        "//capi:libtbe.so",
    ],
)

tbe_binary(
    name = "cpu_benchmark",
    srcs = ["cpu_benchmark.cc"],
    deps = [
        ":cpu_floor",
        ":suite",
        ":timing",
        "//cpu:engine",
        "//tbe:status_macros",
        "@abseil-cpp//absl/flags:flag",
        "@abseil-cpp//absl/flags:parse",
    ],
)

tbe_binary(
    name = "benchmarks",
    srcs = ["overview.cc"],
    deps = [
        ":synthetic",
        "//cpu:engine",
        "//cuda:engine",
        "//tbe:reference",
        "//tbe:status_macros",
        "//tbe/file:quantize_table",
        "@abseil-cpp//absl/functional:function_ref",
        "@abseil-cpp//absl/strings:str_format",
    ],
)
