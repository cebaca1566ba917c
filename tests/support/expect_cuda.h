#pragma once

#include <cuda_runtime_api.h>

#include "gtest/gtest.h"

#define EXPECT_CUDA(call) EXPECT_STREQ(cudaGetErrorName(call), "cudaSuccess")
