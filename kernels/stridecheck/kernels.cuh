#pragma once

// Fills and checks tensors of any layout on a GPU, with no LibTorch. It needs nvcc.

#include <stridecheck/kernels/delay.cuh>
#include <stridecheck/kernels/fill.cuh>
#include <stridecheck/kernels/verifier.cuh>
