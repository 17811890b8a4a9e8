#include "large_model.hpp"

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <iomanip>
#include <stridecheck/judge/judge.hpp>
#include <stridecheck/ranks/worker.hpp>
#include <stridecheck/support/resources.hpp>
#include <system_error>
#include <utility>

namespace stridecheck::program {

namespace {

using detail::cat;

// These are bytes for each parameter in the dearest case, which is Adam in float32.
constexpr double bytes_in_rank = 30;
constexpr double bytes_in_reference = 28;
constexpr double bytes_in_resting_reference = 4;
constexpr double bytes_on_disk = 32;
// Python and PyTorch take about so much, and so does a GPU's context.
constexpr double gibibytes_of_process = 0.5;

std::string gibibytes_text(double gibibytes) { return cat(std::fixed, std::setprecision(1), gibibytes, " GiB"); }

/// The ranks end before the reference works, so the larger of the two counts.
double gibibytes_where_ranks_share(double parameters, int ranks) {
  const double bytes = std::max(ranks * bytes_in_rank + bytes_in_resting_reference, bytes_in_reference);
  return parameters * bytes / (1 << 30) + (ranks + 1) * gibibytes_of_process;
}

std::shared_ptr<const detail::Excerpt> excerpt_of(const detail::HostObservation& scanned, std::size_t place) {
  detail::Excerpt excerpt{scanned.notes.at("parameters").at(place).at("shape")};
  for (const double index : scanned.tensors.at(cat("indices/", place)).numbers())
    excerpt.indices.push_back(static_cast<std::int64_t>(index));
  return std::make_shared<const detail::Excerpt>(std::move(excerpt));
}

Outcome wrong_shape(int rank, const Json& file, const Json& parameter) {
  const detail::Difference difference{rank, cat("shape ", detail::bracketed(file.at("shape").get<Shape>()),
                                                ", expected ", detail::bracketed(parameter.at("shape").get<Shape>()))};
  const int step = file.at("snapshot");
  const bool is_gradient = file.at("quantity") == "gradient";
  const std::string name = parameter.at("name");
  Outcome outcome = difference.outcome(step == 0 ? "after initialisation" : cat("step ", step),
                                       (is_gradient ? "gradient of " : "") + name);
  outcome.wrong_result = {step, is_gradient ? detail::WrongResult::Kind::gradient : detail::WrongResult::Kind::weight,
                          name};
  return outcome;
}

}  // namespace

std::string require_room(const PythonHost& host, int world) {
  const double parameters = host.parameter_count();
  const std::string size = cat("the model has ", std::lround(parameters / 1e6), " million parameters");
  const auto require = [&](double gibibytes, double available, const char* what, const char* remedy) {
    if (gibibytes <= available) return;
    throw Error(cat(size, ", so ", detail::counted(world, "rank"), " and the reference need about ",
                    gibibytes_text(gibibytes), " of ", what, ", and there are ", gibibytes_text(available), "; ",
                    remedy));
  };
  const char* smaller = "use fewer ranks, or build the model with fewer layers";
  const double on_disk = parameters * bytes_on_disk / (1 << 30);
  const auto free_bytes = static_cast<double>(std::filesystem::space(std::filesystem::temp_directory_path()).available);
  double in_memory = gibibytes_where_ranks_share(parameters, world);
  if (host.device() == Device::cuda) {
    const std::vector<detail::Gpu> gpus = detail::Registry::instance().find_gpus();
    const auto count = static_cast<int>(gpus.size());
    in_memory = gibibytes_where_ranks_share(parameters, (world + count - 1) / count);
    require(in_memory, gpus.front().gibibytes, "a GPU's memory", smaller);
  } else {
    require(in_memory, detail::free_gibibytes(), "free memory", smaller);
  }
  require(on_disk, free_bytes / (1 << 30), "room for temporary files", "set TMPDIR to a folder on a larger disk");
  return cat(size, ". A case takes up to about ", gibibytes_text(in_memory), " of memory and ", gibibytes_text(on_disk),
             " of disk");
}

CaseFolder::CaseFolder(const std::filesystem::path& parent) {
  static int count = 0;
  path_ = parent / cat("case-", ++count);
  std::filesystem::create_directories(path_);
}

CaseFolder::~CaseFolder() {
  std::error_code ignored;
  std::filesystem::remove_all(path_, ignored);
}

bool has_files(const detail::HostObservations& observations) {
  return std::ranges::any_of(observations, [](const auto& seen) { return seen && seen->notes.contains("files"); });
}

ScannedCase scan(const PythonHost& host, Json request, detail::HostObservations observations) {
  request.update({{"kind", "scan"}, {"files", Json::array()}});
  for (const auto& seen : observations) {
    if (!seen) continue;
    if (seen->notes.contains("problem")) throw Error(seen->notes["problem"].get<std::string>());
    for (const Json& file : seen->notes.at("files")) request["files"].push_back(file);
  }
  const detail::HostObservation scanned = host.ask_reference(request);
  if (scanned.notes.contains("problem")) throw Error(scanned.notes["problem"].get<std::string>());
  const Json& parameters = scanned.notes.at("parameters");
  ScannedCase result;
  for (std::size_t place = 0; place < parameters.size(); ++place) result.excerpts.push_back(excerpt_of(scanned, place));
  for (int rank = 0; auto& seen : observations) {
    for (const Json& file : seen ? seen->notes["files"] : Json::array()) {
      const auto place = file.at("place").get<std::size_t>();
      if (place >= parameters.size()) continue;
      const std::string name = cat(file.at("snapshot"), '/', file.at("quantity").get<std::string>(), '/', place);
      seen->tensors[name] = scanned.find(cat(file.at("digest").get<std::string>(), '/', place));
      if (!result.wrong_shape && file.at("shape") != parameters[place].at("shape"))
        result.wrong_shape = wrong_shape(rank, file, parameters[place]);
    }
    ++rank;
  }
  result.observations = std::move(observations);
  return result;
}

}  // namespace stridecheck::program
