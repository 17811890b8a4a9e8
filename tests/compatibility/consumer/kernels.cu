// The kernels' names as release 0.1 documents them. This file is only compiled, because running it needs a GPU.

#include <chrono>
#include <cstdint>
#include <stridecheck/kernels.cuh>
#include <stridecheck/large_cases.cuh>
// These come after the kernels, whose own names must not hide theirs. Only nvcc reads them here, because clang
// cannot compile nlohmann_json as CUDA.
#ifdef __NVCC__
#include <stridecheck/judge/judge.hpp>
#include <stridecheck/suites/training/structure.hpp>
#endif

using namespace stridecheck;

bool use_every_kernel(void* in_storage, void* out_storage, cudaStream_t stream) {
  const Layout layout = Layout::contiguous({4});
  const kernels::View in{in_storage, layout, Dtype::float32};
  const kernels::View out{.storage = out_storage, .layout = layout, .dtype = Dtype::float32, .first_index = 0};
  const kernels::Guards guards{.begin = out_storage, .bytes = 64, .key = {.seed = 2}};
  const Values values{Pattern::integers, 100};
  const kernels::Sources sum{
      .values = values, .keys = {{.rank = 0}, {.rank = 1}}, .combine = kernels::Combine::sum, .scale = 1};
  const kernels::Tolerance tolerance{.absolute = 0, .relative = 0, .same_bits = true};

  kernels::fill_guards(guards, Dtype::float32);
  kernels::fill_guards(guards, Dtype::float32, stream);
  kernels::fill(in, values, {.seed = 1});
  kernels::fill(in, values, {.seed = 1}, stream);
  kernels::delay(std::chrono::milliseconds(1));
  kernels::delay(std::chrono::milliseconds(1), stream);

  const kernels::Summary summary = kernels::Verifier().verify(out, kernels::Sources{values, {{.seed = 1}}});
  kernels::Verifier verifier(stream);
  std::int64_t wrong = summary.wrong + verifier.verify(out, sum, tolerance).wrong + verifier.verify(out, in).wrong +
                       verifier.verify(out, in, tolerance).wrong + verifier.scan_guards(out, guards).wrong;
  using kernels::Combine;
  for (const Combine combine :
       {Combine::product, Combine::min, Combine::max, Combine::band, Combine::bor, Combine::bxor})
    wrong += verifier.verify(out, kernels::Sources{values, sum.keys, combine}).wrong;
  return wrong == 0 && summary.first_wrong.empty() && summary.worst_error == 0;
}
