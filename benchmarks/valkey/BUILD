load("//tools:cc.bzl", "tbe_binary")

tbe_binary(
    name = "cluster_benchmark",
    testonly = True,  # it starts servers as the tests do
    srcs = [
        "cluster_benchmark.cc",
        "row_keys.cc",
        "row_keys.h",
    ],
    deps = [
        "//:cpu",
        "//:valkey",
        "//benchmarks:synthetic",
        "//tbe:core",
        "//tests/valkey:certificates",
        "//tests/valkey:servers",
        "//valkey:client",
        "@abseil-cpp//absl/container:flat_hash_map",
        "@abseil-cpp//absl/flags:flag",
        "@abseil-cpp//absl/flags:parse",
        "@abseil-cpp//absl/status",
        "@abseil-cpp//absl/strings",
        "@abseil-cpp//absl/strings:str_format",
        "@abseil-cpp//absl/types:span",
    ],
)
