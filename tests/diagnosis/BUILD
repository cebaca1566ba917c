load("//tools:cc.bzl", "UNOPTIMIZED", "tbe_test")

package(default_testonly = True)

# tests/python/test_diagnosis.py tests the command, and test_prometheus.py runs a real Prometheus.
tbe_test(
    name = "diagnosis_test",
    size = "medium",
    srcs = glob(["*_test.cc"]),
    copts = UNOPTIMIZED,
    deps = [
        "//:cuda",
        "//tbe:core",
        "//tests/files",
        "//tests/support:data",
        "//tests/support:harness",
        "//tests/support:status",
        "@abseil-cpp//absl/strings",
        "@googletest//:gtest_main",
    ],
)
