load("//tools:cc.bzl", "UNOPTIMIZED", "tbe_binary", "tbe_library", "tbe_test")

# These start real servers. tools/bazel names the program in TBE_VALKEY_SERVER.
package(default_testonly = True)

tbe_library(
    name = "servers",
    srcs = ["servers.cc"],
    hdrs = ["servers.h"],
    visibility = ["//benchmarks/valkey:__pkg__"],
    deps = [
        "@abseil-cpp//absl/strings",
        "@hiredis",
    ],
)

tbe_library(
    name = "certificates",
    srcs = ["certificates.cc"],
    hdrs = ["certificates.h"],
    copts = UNOPTIMIZED,
    visibility = ["//benchmarks/valkey:__pkg__"],
    deps = ["@openssl//:ssl"],
)

tbe_library(
    name = "published",
    srcs = ["published.cc"],
    hdrs = ["published.h"],
    deps = [
        "//:valkey",
        "//tbe:core",
        "//tests/support:data",
        "//tests/support:status",
        "@abseil-cpp//absl/status",
        "@googletest//:gtest",
    ],
)

tbe_test(
    name = "conformance_test",
    size = "medium",
    srcs = ["conformance_main.cc"],
    deps = [
        ":published",
        ":servers",
        "//:cuda",
        "//tests/conformance",
        "//tests/support:harness",
        "//tests/support:status",
        "@googletest//:gtest",
    ],
)

tbe_test(
    name = "client_test",
    size = "medium",
    srcs = [
        "follow_test.cc",
        "fork_test.cc",
        "managed_test.cc",
        "memory_test.cc",
        "parts_test.cc",
        "programs_test.cc",
        "publish_test.cc",
        "read_test.cc",
        "room_test.cc",
        "tls_test.cc",
    ],
    copts = UNOPTIMIZED,
    data = [
        ":print_row_tbe",
        ":print_row_tbe_valkey",
        "//cli:tbe",
    ],
    deps = [
        ":certificates",
        ":published",
        ":servers",
        "//:cpu",
        "//tbe:core",
        "//tests/files",
        "//tests/support:data",
        "//tests/support:harness",
        "//tests/support:status",
        "//valkey",
        "//valkey:client",
        "@abseil-cpp//absl/cleanup",
        "@abseil-cpp//absl/strings",
        "@googletest//:gtest_main",
    ],
)

tbe_test(
    name = "features_test",
    size = "medium",
    srcs = ["features_test.cc"],
    copts = UNOPTIMIZED,
    deps = [
        ":published",
        ":servers",
        "//:cuda",
        "//tbe:core",
        "//tests/files",
        "//tests/refresh:feature_options",
        "//tests/support:data",
        "//tests/support:harness",
        "//tests/support:status",
        "//valkey",
        "@abseil-cpp//absl/strings",
        "@googletest//:gtest_main",
    ],
)

tbe_test(
    name = "cluster_test",
    size = "medium",
    srcs = [
        "cluster_test.cc",
        "traffic.cc",
        "traffic.h",
    ],
    data = ["//docs:cluster.md"],
    deps = [
        ":certificates",
        ":published",
        ":servers",
        "//:cpu",
        "//tests/files",
        "//tests/support:data",
        "//tests/support:status",
        "//valkey:client",
        "@abseil-cpp//absl/strings",
        "@googletest//:gtest_main",
    ],
)

# By path, as in //tests/capi.
[tbe_binary(
    name = "print_row_" + name,
    srcs = ["print_row.c"],
    additional_linker_inputs = ["//capi:lib%s.so" % name],
    copts = ["-Wno-missing-field-initializers"],
    data = ["//capi:lib%s.so" % name],
    linkopts = [
        "$(location //capi:lib%s.so)" % name,
        "-Wl,-rpath,$$ORIGIN/../../capi",
    ],
    deps = ["//capi:header"],
) for name in [
    "tbe",
    "tbe_valkey",
]]
