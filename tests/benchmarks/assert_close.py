"""What torch.testing.assert_close takes on the tensors of kernels_benchmark."""

import statistics
import time

import torch


def milliseconds(a, b):
    times = []
    for _ in range(16):
        torch.cuda.synchronize()
        start = time.perf_counter()
        torch.testing.assert_close(a, b)
        times.append(time.perf_counter() - start)
    return 1e3 * statistics.median(times)


dense = torch.randint(-7, 8, (1 << 14, 1 << 14), dtype=torch.float32, device="cuda")
print(f"assert_close, float32 dense      {milliseconds(dense, dense.clone()):.3f} ms")
print(f"assert_close, float32 transposed {milliseconds(dense.t(), dense.clone().t()):.3f} ms")
