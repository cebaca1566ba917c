load("//tools:cc.bzl", "tbe_binary", "tbe_library")

# run.sh builds and runs these.
package(default_testonly = True)

tbe_library(
    name = "readers",
    srcs = [
        "described_file.cc",
        "readers.cc",
    ],
    hdrs = [
        "described_file.h",
        "readers.h",
    ],
    deps = [
        "//tbe:core",
        "@abseil-cpp//absl/status",
        "@abseil-cpp//absl/strings",
        "@abseil-cpp//absl/strings:string_view",
        "@crc32c",
    ],
)

# Needs --config=fuzz.
tbe_binary(
    name = "fuzzer",
    srcs = ["fuzzer.cc"],
    linkopts = ["-fsanitize=fuzzer"],
    tags = ["manual"],
    deps = [":readers"],
)

tbe_binary(
    name = "write_seeds",
    srcs = ["write_seeds.cc"],
    deps = [
        ":readers",
        "//tbe/quant:format",
        "@abseil-cpp//absl/strings",
    ],
)
