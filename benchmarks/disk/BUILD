load("//tools:cc.bzl", "tbe_binary")

tbe_binary(
    name = "disk_benchmark",
    testonly = True,  # it forbids io_uring as the tests do
    srcs = glob([
        "*.cc",
        "*.h",
    ]),
    linkopts = ["-ldl"],
    deps = [
        "//:cpu",
        "//benchmarks:synthetic",
        "//benchmarks:timing",
        "//tests/disk:restricted",
        "@abseil-cpp//absl/cleanup",
        "@abseil-cpp//absl/flags:flag",
        "@abseil-cpp//absl/flags:parse",
        "@abseil-cpp//absl/status",
        "@abseil-cpp//absl/strings",
        "@abseil-cpp//absl/strings:str_format",
        "@liburing",
    ],
)
