load("//tools:cc.bzl", "tbe_binary", "tbe_test")

tbe_binary(
    name = "recommend",
    srcs = [
        "data.cc",
        "data.h",
        "main.cc",
        "recommender.cc",
        "recommender.h",
    ],
    deps = [
        "//:cuda",
        "@abseil-cpp//absl/flags:flag",
        "@abseil-cpp//absl/flags:parse",
        "@abseil-cpp//absl/flags:usage",
        "@abseil-cpp//absl/status:statusor",
        "@abseil-cpp//absl/strings:str_format",
    ],
)

tbe_test(
    name = "recommend_test",
    srcs = ["recommend_test.cc"],
    data = [":recommend"],
    deps = [
        "//:cpu",
        "//tbe:core",
        "@abseil-cpp//absl/strings",
        "@googletest//:gtest_main",
    ],
)
