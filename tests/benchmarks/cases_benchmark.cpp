// Whole cases a second beside the bare call, memory over a long run, and time by size.
//   cases_benchmark rate|sizes cpu|cuda
//   cases_benchmark memory cpu|cuda CASES

#include <fstream>
#include <iostream>
#include <stridecheck/collectives.hpp>
#include <stridecheck/property.hpp>
#include <stridecheck/support/clock.hpp>
#include <stridecheck/support/files.hpp>
#include <stridecheck/support/memory.hpp>
#include <thread>

// This comes after stridecheck's headers, which keep it from redefining CHECK.
#include <ATen/Parallel.h>

#include "../core/scratch_folder.hpp"

using namespace stridecheck;
using stridecheck::detail::cat;
using stridecheck::detail::now;
using stridecheck::detail::write_document;

namespace {

/// Small all-reduces that the backend gets right.
struct SmallAllReduce {
  explicit SmallAllReduce(const Group& group) : backend(group) {}

  static CollectiveSpec spec() {
    return {.lacks = {"large", "bitwise", "bitwise_on_float", "avg", "premul_sum", "complex", "float8", "int16", "bool",
                      "full_range", "negative", "overlap", "gaps", "permuted", "late_inputs", "late_streams",
                      "side_stream", "recycled_memory", "late_rank"}};
  }
  static Contract<CollectiveCase> contract(Device /*device*/) { return {}; }

  void all_reduce(at::Tensor& tensor, ReduceOp op) const { backend.all_reduce(tensor, op); }

  C10dCollectives backend;
};

/// Its one case is a loop of bare calls, each waited for.
struct BareCalls {
  using Case = int;
  static constexpr std::string_view name = "bare";
  static inline double rate = 0;

  static rc::Gen<int> generate(const DrawRequest& request) {
    return rc::gen::just(request.device == Device::cuda ? 500 : 10'000);
  }

  static Observation run(Rank& rank, int calls) {
    const C10dCollectives backend(rank.group());
    const at::Tensor tensor = at::zeros({32}, rank.device());
    const double start = now();
    for (int call = 0; call < calls; ++call) {
      backend.all_reduce(tensor, ReduceOp::sum);
      if (tensor.is_cuda()) c10::impl::VirtualGuardImpl(at::kCUDA).synchronizeDevice(rank.device().index());
    }
    return {.notes = calls / (now() - start)};
  }

  static int reference(int calls, const ReferenceSetup& /*setup*/) { return calls; }

  static Outcome compare(int /*calls*/, int /*reference*/, const Observations& observations) {
    rate = observations.at(0).value().notes;
    return {};
  }
};

Result passing(const Result& result) {
  if (!result.passed() || result.count(Verdict::match) != result.cases()) throw Error(cat(result));
  return result;
}

void show_rate(Options options) {
  options.cases = 1;
  passing(check<BareCalls>(options));
  const double start_up = passing(check_collectives<SmallAllReduce>(options)).seconds;
  options.cases = options.device == Device::cuda ? 1000 : 10'000;
  const double rate =
      static_cast<double>(*options.cases) / (passing(check_collectives<SmallAllReduce>(options)).seconds - start_up);
  std::cout << "whole cases a second " << rate << "\nbare calls a second " << BareCalls::rate << "\nshare "
            << 100 * rate / BareCalls::rate << "%\n";
}

/// Of a process and all below it.
double resident_mebibytes(pid_t pid) {
  double size = 0;
  double pages = 0;
  std::ifstream(cat("/proc/", pid, "/statm")) >> size >> pages;
  double total = pages * static_cast<double>(::sysconf(_SC_PAGESIZE)) / (1 << 20);
  std::ifstream children(cat("/proc/", pid, "/task/", pid, "/children"));
  for (pid_t child = 0; children >> child;) total += resident_mebibytes(child);
  return total;
}

void show_memory(Options options, std::int64_t cases) {
  options.cases = cases;
  const std::jthread watcher([](const std::stop_token& stop) {
    for (int seconds = 0; !stop.stop_requested(); ++seconds) {
      if (seconds % 60 == 10)
        std::cout << seconds << " s: " << resident_mebibytes(::getpid()) << " MiB\n" << std::flush;
      std::this_thread::sleep_for(std::chrono::seconds(1));
    }
  });
  const Result result = passing(check_collectives<SmallAllReduce>(options));
  std::cout << result.cases() << " cases in " << result.seconds << " s\n";
}

void show_sizes(Options options) {
  constexpr std::size_t repeats = 3;
  const ScratchFolder folder;
  const std::vector<std::int64_t> sizes{1000, 10'000, 100'000, 1'000'000, 10'000'000};
  for (const std::int64_t size : sizes) {
    const auto path = folder.path() / cat(size, ".json");
    write_document(path, {{"format", 1}, {"suite", "collectives"}, {"case", CollectiveCase{.shape = {size}}}});
    options.replay.insert(options.replay.end(), repeats, path);
  }
  const Result result = passing(check_collectives<subjects::Safe>(options));
  for (std::size_t i = 0; i < sizes.size(); ++i) {
    const auto runs = std::span(result.replays).subspan(i * repeats, repeats);
    std::cout << sizes[i] << " elements: " << 1e3 * std::ranges::min(runs, {}, &Replay::seconds).seconds << " ms\n";
  }
}

}  // namespace

int main(int argc, char** argv) {
  try {
    serve_ranks_if_asked();
    // As the program does.
    at::set_num_threads(1);
    stridecheck::detail::keep_freed_memory();
    const std::vector<std::string> words(argv + 1, argv + argc);
    const Options options{.device = words.at(1) == "cuda" ? Device::cuda : Device::cpu, .seed = 1, .quiet = true};
    if (words[0] == "rate") show_rate(options);
    if (words[0] == "sizes") show_sizes(options);
    if (words[0] == "memory") show_memory(options, std::stoll(words.at(2)));
  } catch (const std::exception& error) {
    std::cerr << error.what() << '\n';
    return 2;
  }
}
