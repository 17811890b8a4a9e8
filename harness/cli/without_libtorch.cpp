#include "edition.hpp"

#include <stridecheck/ranks/launcher.hpp>
#include <string_view>

namespace stridecheck::program {

namespace {

/// Launched processes meet before the command line is parsed, so `--python` is taken from it here.
PythonOptions& python_options() {
  static PythonOptions options;
  return options;
}

/// What the worker says of PyTorch and the GPUs.
const Json& machine_json() {
  static const Json machine = Json::parse(worker_output(choose_python(python_options(), "torch"), "machine"));
  return machine;
}

std::vector<detail::Gpu> find_gpus() {
  std::vector<detail::Gpu> gpus;
  for (const Json& gpu : machine_json().at("gpus")) gpus.push_back({gpu.at("uuid"), gpu.at("gibibytes")});
  return gpus;
}

std::vector<std::string> collect_cards(const detail::Launch& launch, const std::string& card) {
  const Json request{{"address", launch.store_address},
                     {"port", launch.store_port},
                     {"index", launch.index},
                     {"count", launch.count},
                     {"card", card},
                     {"seconds", launch.seconds},
                     {"store_exists", launch.store_exists}};
  const Json answer = Json::parse(worker_output(choose_python(python_options(), "torch"), "meet", request));
  if (answer.contains("cards")) return answer["cards"];
  throw Error(
      detail::failed_meeting(launch, answer.at("awaited").get<std::string>(), answer.at("problem").get<std::string>()));
}

}  // namespace

void prepare_edition(int argc, char** argv) {
  constexpr std::string_view joined = "--python=";
  for (int index = 1; index < argc; ++index) {
    const std::string_view word = argv[index];
    if (word == "--python" && index + 1 < argc) python_options().executable = argv[index + 1];
    if (word.starts_with(joined)) python_options().executable = word.substr(joined.size());
  }
  detail::Registry::instance().find_gpus = find_gpus;
  detail::Registry::instance().collect_cards = collect_cards;
}

// Every reference runs in Python, so the driver has no threads to limit.
void prepare_driver() {}

Machine inspect_machine() {
  const Json& machine = machine_json();
  return {"PyTorch", machine.at("torch"), machine.at("nccl"), static_cast<int>(machine.at("gpus").size()),
          machine.at("why_no_gpu")};
}

std::vector<Check> checks_in_cpp() { return {}; }

std::string why_absent(const std::string& subject) {
  return subject +
         " is written in C++ on LibTorch, which the Python package does not link. To get it, clone stridecheck, "
         "run ci/quickstart, and use build/bin/stridecheck";
}

}  // namespace stridecheck::program
