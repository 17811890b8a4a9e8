#include <bit>
#include <catch2/catch_template_test_macros.hpp>
#include <catch2/catch_test_macros.hpp>
#include <chrono>
#include <map>
#include <set>
#include <stridecheck/layout/draw.hpp>

#include "machines.cuh"

using namespace stridecheck;
using namespace stridecheck::detail;
using namespace stridecheck::testing;
using Indices = std::vector<std::int64_t>;

namespace {

struct Sample {
  Layout layout;
  Dtype dtype;
  Values values;
  ValueKey key;
};

/// Calls `check(sample, choices)` on seeded draws.
template <class Check>
void for_samples(int count, Access access, Check check) {
  Choices choices(1);
  for (int i = 0; i < count; ++i) {
    const Dtype dtype = choices.pick(all_dtypes);
    const Shape shape = i % 100 == 0          ? Shape{choices.between(33, 70), 9001, choices.between(2, 3)}
                        : choices.percent(30) ? draw_large_shape(choices, 4096)
                                              : draw_small_shape(choices);
    Values values{static_cast<Pattern>(choices.between(0, 5)), choices.between(1, 3),
                  is_floating(dtype) ? choices.between(-8, 2) : 0};
    if (values.pattern <= Pattern::nonzero)
      values.limit = choices.between(1, (1 << std::min(facts(dtype).digits, 13)) - 1);
    const Layout layout =
        choices.percent(85) ? draw_awkward_layout(choices, shape, dtype, access) : Layout::contiguous(shape);
    CAPTURE(layout, name(dtype), values.pattern, values.limit, values.exponent);
    check(Sample{layout, dtype, values, {choices.word(), 1, 2}}, choices);
  }
}

StorageImage image_of(const Sample& sample) {
  StorageImage image(sample.layout, sample.dtype, sample.key);
  image.fill(sample.values, {0, sample.layout.size()});
  return image;
}

Indices positions_of(const Layout& layout) {
  Indices positions;
  for_each_element(layout, [&](std::int64_t /*index*/, std::int64_t position) { positions.push_back(position); });
  return positions;
}

/// Counts the whole chunks that a check accepts at once, and those that it leaves to be judged number by number.
struct ChunkCounter {
  static constexpr unsigned fewest_to_cut = Emulator::fewest_to_cut;

  template <class Index, class Job>
  void launch(const Job& job) const {
    if constexpr (requires { job.slots; }) {
      for (Index number = 0; number < job.slots; ++number) {
        const auto slot = job.slot_at(number);
        if (slot.length < Job::lanes) continue;
        const int left = std::popcount(job.take_chunks(slot));
        *left_over += left;
        *accepted += static_cast<int>(job.repeats.count) - left;
      }
    }
  }

  int* accepted;
  int* left_over;
};

template <class Machine>
Machine machine_or_skip() {
  if (Machine::is_gpu && !Gpu::is_here()) SKIP("there is no GPU; the same code has run on the CPU");
  return Machine();
}

}  // namespace

TEMPLATE_TEST_CASE("a fill equals the CPU's, bit for bit, in every layout and dtype", "", Emulator, Gpu) {
  auto machine = machine_or_skip<TestType>();
  for_samples(1500, Access::read, [&](const Sample& sample, Choices& /*choices*/) {
    const Guarded<TestType> tensor(sample.layout, sample.dtype, sample.key);
    machine.fill_guards(tensor.guards, sample.dtype);
    machine.fill(tensor.view, sample.values, sample.key);
    REQUIRE(std::ranges::equal(tensor.read(), image_of(sample).bytes()));
  });
}

TEMPLATE_TEST_CASE("verify counts the wrong elements and names the first", "", Emulator, Gpu) {
  auto machine = machine_or_skip<TestType>();
  for_samples(800, Access::write, [&](Sample sample, Choices& choices) {
    if (sample.dtype == Dtype::boolean) sample.values = {};  // Any guard is true, whatever its lowest bit.
    Sample twin = sample;
    if (choices.percent(50))
      twin.layout = draw_awkward_layout(choices, sample.layout.shape, sample.dtype, Access::write);
    const Guarded<TestType> tensor(sample.layout, sample.dtype, sample.key);
    const Guarded<TestType> other(twin.layout, sample.dtype, sample.key);
    tensor.write(image_of(sample).bytes());
    other.write(image_of(twin).bytes());
    const Indices positions = positions_of(sample.layout);
    std::set<std::int64_t> wrong;
    for (int count = positions.empty() ? 0 : choices.between(0, 6); count > 0; --count)
      wrong.insert(choices.between<std::int64_t>(0, sample.layout.size() - 1));
    for (const std::int64_t index : wrong) tensor.disturb(positions[static_cast<std::size_t>(index)]);
    Indices first(wrong.begin(), wrong.end());
    first.resize(std::min<std::size_t>(first.size(), 4));
    for (const auto& summary :
         {machine.verify(tensor.view, kernels::Sources{sample.values, {sample.key}}, {.same_bits = true}),
          machine.verify(tensor.view, other.view, {.same_bits = true})}) {
      REQUIRE(summary.wrong == std::ssize(wrong));
      REQUIRE(summary.first_wrong == first);
    }
  });
}

TEMPLATE_TEST_CASE("a write is found in any guard, and in no element", "", Emulator, Gpu) {
  auto machine = machine_or_skip<TestType>();
  for_samples(800, Access::read, [&](const Sample& sample, Choices& choices) {
    const Guarded<TestType> tensor(sample.layout, sample.dtype, sample.key);
    const StorageImage image = image_of(sample);
    tensor.write(image.bytes());
    const std::int64_t position = choices.between<std::int64_t>(-2, image.end_position() - 1);
    tensor.disturb(position);
    const bool is_element = contains(positions_of(sample.layout), position);
    REQUIRE(machine.scan_guards(tensor.view, tensor.guards).first_wrong ==
            (is_element ? Indices{} : Indices{position}));
  });
}

TEMPLATE_TEST_CASE("a reduction is computed in place, and its worst error is told", "", Emulator, Gpu) {
  using enum kernels::Combine;
  auto machine = machine_or_skip<TestType>();
  const std::map<kernels::Combine, std::int64_t (*)(std::int64_t, std::int64_t)> operations{
      {sum, [](std::int64_t a, std::int64_t b) { return a + b; }},
      {product, [](std::int64_t a, std::int64_t b) { return a * b; }},
      {kernels::Combine::min, [](std::int64_t a, std::int64_t b) { return std::min(a, b); }},
      {kernels::Combine::max, [](std::int64_t a, std::int64_t b) { return std::max(a, b); }},
      {band, [](std::int64_t a, std::int64_t b) { return a & b; }},
      {bor, [](std::int64_t a, std::int64_t b) { return a | b; }},
      {bxor, [](std::int64_t a, std::int64_t b) { return a ^ b; }}};
  const Layout layout{{5, 40}, {1, 5}, 3};
  for (const Dtype dtype : {Dtype::int8, Dtype::int64, Dtype::bfloat16, Dtype::float32, Dtype::float64}) {
    for (const auto& [combine, operation] : operations) {
      if (is_floating(dtype) && combine >= band) continue;
      CAPTURE(name(dtype), combine);
      kernels::Sources sources{
          {Pattern::nonzero, 4}, {{1, 0}, {1, 1}, {1, 2}}, combine, is_floating(dtype) && combine == product ? 0.5 : 1};
      const Guarded<TestType> tensor(layout, dtype, {});
      Bytes content(static_cast<std::size_t>(tensor.bytes));
      const auto put = [&, operation = operation](std::int64_t index, std::int64_t position, double error) {
        const auto term = [&](std::size_t source) {
          const std::uint32_t word = WordStream(sources.keys[source], false)(static_cast<std::uint64_t>(index));
          return decode_integer(Dtype::int64, scalar_bits(Dtype::int64, sources.values, word));
        };
        const double result = static_cast<double>(operation(operation(term(0), term(1)), term(2))) * sources.scale;
        store_bits(&content[static_cast<std::size_t>(tensor.lead + position * item_size(dtype))], dtype,
                   encode_exact(dtype, result + error));
      };
      for_each_element(layout, [&](std::int64_t index, std::int64_t position) {
        put(index, position, index == 77 ? 3 : index == 9 ? 1 : 0);
      });
      tensor.write(content);
      const kernels::Summary summary = machine.verify(tensor.view, sources);
      CHECK(summary.first_wrong == Indices{9, 77});
      CHECK(summary.worst_error == 3);
      if (is_floating(dtype)) CHECK(machine.verify(tensor.view, sources, {.absolute = 2}).first_wrong == Indices{77});
    }
  }
}

TEMPLATE_TEST_CASE("a slice has the values of its place in the whole", "", Emulator, Gpu) {
  auto machine = machine_or_skip<TestType>();
  const Guarded<TestType> whole(Layout::contiguous({300}), Dtype::complex64, {});
  const kernels::View tail{whole.view.storage, {{200}, {1}, 100}, Dtype::complex64, 100};
  const kernels::Sources sources{{}, {{}}};
  machine.fill(whole.view, {}, {});
  whole.disturb(107);
  CHECK(machine.verify(tail, sources, {.same_bits = true}).first_wrong == Indices{7});
  machine.fill(tail, {}, {});
  CHECK(machine.verify(whole.view, sources, {.same_bits = true}).wrong == 0);
}

// A chunk that is wrongly left over is still judged rightly, so no other test would see the fast path fail.
TEST_CASE("a right tensor is accepted in whole chunks, for one key and for a sum") {
  const Values values{Pattern::integers, 2};
  const Layout layout{{40, 64}, {1, 40}};
  for (const Dtype dtype : {Dtype::uint8, Dtype::int8, Dtype::float8_e4m3fn, Dtype::float8_e5m2, Dtype::float16,
                            Dtype::bfloat16, Dtype::float32, Dtype::int64}) {
    for (const std::vector<ValueKey>& keys : {std::vector<ValueKey>{{1, 0}}, {{1, 0}, {1, 1}, {1, 2}}}) {
      CAPTURE(name(dtype), keys.size());
      const Guarded<Emulator> tensor(layout, dtype, {});
      for_each_element(layout, [&](std::int64_t index, std::int64_t position) {
        double sum = 0;
        for (const ValueKey key : keys)
          sum += decode(dtype, scalar_bits(dtype, values, WordStream(key, false)(static_cast<std::uint64_t>(index))));
        store_bits(static_cast<std::byte*>(tensor.view.storage) + position * item_size(dtype), dtype,
                   encode_exact(dtype, sum));
      });
      int accepted = 0;
      int left_over = 0;
      check_sources(tensor.view, {values, keys}, {}, nullptr, ChunkCounter{&accepted, &left_over});
      CHECK(accepted == layout.size() * item_size(dtype) / 16);
      CHECK(left_over == 0);
    }
  }
}

TEST_CASE("what cannot be verified is refused") {
  const Emulator machine;
  const Guarded<Emulator> tensor({{4}, {0}}, Dtype::float32, {});
  const kernels::View dense{tensor.view.storage, Layout::contiguous({2}), Dtype::float32};
  CHECK_THROWS_AS(machine.verify(tensor.view, kernels::Sources{{}, {{}}}), Error);
  CHECK_THROWS_AS(machine.verify(dense, kernels::Sources{}), Error);
  CHECK_THROWS_AS(machine.verify(dense, kernels::Sources{{}, {{}, {}}, kernels::Combine::bor}), Error);
  CHECK_THROWS_AS(machine.verify(dense, tensor.view), Error);
  CHECK_THROWS_AS(kernels::delay(std::chrono::seconds(2)), Error);
}

TEST_CASE("indices past 2^32 are filled and verified, and a copy that wraps at 32 bits is caught", "[large]") {
  auto machine = machine_or_skip<Gpu>();
  constexpr std::int64_t wrap = std::int64_t{1} << 32;
  constexpr std::int64_t rows = wrap / 4 + 250;
  std::size_t free = 0;
  std::size_t total = 0;
  require_success(cudaMemGetInfo(&free, &total), "asking for free memory");
  if (free < std::size_t{5} << 30) SKIP("this needs 5 GiB free on the GPU");
  for (const Layout& layout : {Layout{{rows, 4}, {1, rows}}, Layout::contiguous({rows, 4})}) {
    const Guarded<Gpu> tensor(layout, Dtype::int8, {});
    const kernels::Sources sources{{}, {{}}};
    machine.fill(tensor.view, {}, {});
    CHECK(machine.verify(tensor.view, sources).wrong == 0);
    auto* data = static_cast<std::byte*>(tensor.view.storage);
    std::byte last{};
    Gpu::copy(&last, data + layout.size() - 1, 1);
    CHECK(std::to_integer<std::uint64_t>(last) == scalar_bits(Dtype::int8, {}, WordStream({}, false)(4 * rows - 1)));
    if (!layout.is_contiguous()) continue;
    Gpu::copy(data + wrap, data, 1000);
    const kernels::Summary summary = machine.verify(tensor.view, sources);
    CHECK(summary.wrong > 900);
    CHECK(summary.first_wrong.at(0) >= wrap);
  }
}

TEST_CASE("a delay keeps a stream's work from being done yet") {
  auto machine = machine_or_skip<Gpu>();
  const Guarded<Gpu> tensor(Layout::contiguous({64}), Dtype::float32, {});
  const kernels::Sources sources{{}, {{}}};
  // Loading a kernel waits for the whole device, so each runs once before the race.
  machine.fill_guards(tensor.guards, Dtype::float32);
  REQUIRE(machine.verify(tensor.view, sources).wrong > 0);
  cudaStream_t producer = nullptr;
  require_success(cudaStreamCreateWithFlags(&producer, cudaStreamNonBlocking), "making a stream");
  kernels::delay(std::chrono::milliseconds(500), producer);
  kernels::fill(tensor.view, {}, {}, producer);
  CHECK(machine.verify(tensor.view, sources).wrong > 0);
  require_success(cudaStreamSynchronize(producer), "waiting");
  CHECK(machine.verify(tensor.view, sources).wrong == 0);
  cudaStreamDestroy(producer);
}
