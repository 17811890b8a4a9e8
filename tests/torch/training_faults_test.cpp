#include <catch2/matchers/catch_matchers_string.hpp>
#include <stridecheck/training.hpp>

#include "catch_fault.hpp"
#include "planted_components.hpp"
#include "planted_engines.hpp"
#include "planted_meshes.hpp"
#include "planted_races.hpp"

using Catch::Matchers::ContainsSubstring;
using planted::EngineFault;
using stridecheck::check_checkpoint;
using stridecheck::check_embedding;
using stridecheck::check_loss_scaling;
using stridecheck::check_offload;
using stridecheck::check_sharding;
using stridecheck::Finding;
using stridecheck::Json;
using stridecheck::Verdict;
using namespace stridecheck::testing;

namespace {

/// The length of a list in a case. A file leaves out one that has its default, which is at most one item.
std::size_t length(const Json& witness, const char* list) { return witness.value(list, Json::array()).size(); }

/// An embedding case has only its table.
std::size_t tensor_count(const Finding& finding) {
  std::size_t count = 0;
  for (const Json& layer : finding.witness.value("layers", Json::array())) count += layer.at("parameters").size();
  for (const char* list : {"parameters", "gradients", "tensors"}) count += length(finding.witness, list);
  return count;
}

/// Caught within so many cases, with a trigger that meets the term `cause`, or with none if that is empty. It is shrunk
/// to at most 3 tensors and 3 steps.
Finding expect(Checker check, const std::string& cause, Verdict verdict = Verdict::mismatch, std::int64_t cases = 60) {
  Finding finding = catch_fault(check, verdict, {.cases = cases});
  CAPTURE(cause, finding.description, finding.trigger, finding.outcome.summary, finding.outcome.details);
  CHECK((cause.empty() ? finding.trigger.empty() : stridecheck::detail::holds({cause}, finding.trigger)));
  CHECK(tensor_count(finding) <= 3);
  CHECK(length(finding.witness, "steps") + length(finding.witness, "actions") <= 3);
  return finding;
}

}  // namespace

TEST_CASE("the planted engines' common ground has no fault", "[training]") {
  const ScratchFolder folder;
  CHECK_THAT(check_checkpoint<planted::Engine<EngineFault::none>>(
                 {.device = stridecheck::Device::cpu, .seed = 1, .cases = 100, .out = folder.path()}),
             stridecheck::Passes());
}

TEST_CASE("planted sharding faults are caught", "[planted][training]") {
  using enum planted::ShardingFault;
  expect(check_sharding<planted::Sharder<packs_back_to_back>>, "alignment");
  expect(check_sharding<planted::Sharder<ignores_strides>>, "gaps|permuted");
  expect(check_sharding<planted::Sharder<loses_last_element>>, "");
  CHECK_THAT(expect(check_sharding<planted::Sharder<keeps_everything>>, "").outcome.summary,
             ContainsSubstring("fair share"));
}

TEST_CASE("planted faults in a model's start are caught after initialisation", "[planted][training]") {
  CHECK_THAT(
      expect(check_sharding<planted::Engine<EngineFault::broadcasts_a_copy>>, "ranks_start_apart").outcome.summary,
      ContainsSubstring("after initialisation, rank 1"));
  CHECK_THAT(
      expect(check_sharding<planted::Engine<EngineFault::leaves_buffers_apart>>, "buffered_probe|float32_buffers")
          .outcome.summary,
      ContainsSubstring("buffer 0"));
}

TEST_CASE("planted gradient faults are caught from the weights alone", "[planted][training]") {
  expect(check_sharding<planted::Engine<EngineFault::bfloat16_gradient_one_percent_off>>, "bfloat16|mixed_dtypes");
  expect(check_sharding<planted::Engine<EngineFault::doubles_gradients_under_adam>>, "adam", Verdict::mismatch, 100);
  expect(check_embedding<planted::Engine<EngineFault::unties>>, "tied");
  const Finding summed =
      expect(check_sharding<planted::Engine<EngineFault::sums_instead_of_averaging>>, "", Verdict::mismatch, 10);
  CHECK_THAT(summed.outcome.details.back(), ContainsSubstring("pattern") && ContainsSubstring(" 2"));
}

TEST_CASE("an engine on a mesh reports pieces, and its planted faults are caught", "[planted][training]") {
  using enum planted::MeshFault;
  const ScratchFolder folder;
  const stridecheck::Options options{
      .world = 4, .device = stridecheck::Device::cpu, .seed = 1, .cases = 30, .out = folder.path(), .quiet = true};
  CHECK_THAT(check_sharding<planted::MeshEngine<none>>(options), stridecheck::Passes());
  for (const Checker check :
       {check_sharding<planted::MeshEngine<divides_by_the_world>>, check_sharding<planted::MeshEngine<swaps_shards>>}) {
    const Finding finding = catch_fault(check, Verdict::mismatch, {.world = 4, .cases = 10});
    CHECK(stridecheck::detail::contains(finding.trigger, "tp"));
    CHECK(finding.world == 2);
  }
}

TEST_CASE("planted offload faults are caught", "[planted][training]") {
  using enum planted::OffloadFault;
  expect(check_offload<planted::Offloader<copies_too_late>>, "pinned");
  expect(check_offload<planted::Offloader<loads_as_if_contiguous>>, "gaps", Verdict::corruption);
  expect(check_offload<planted::Offloader<overwrites_the_sum>>, "accumulation");
  expect(check_offload<planted::Offloader<adds_to_a_reused_buffer>>, "reused_key", Verdict::mismatch, 300);
  expect(check_offload<planted::Offloader<files_hold_half>>, "file");
  expect(check_offload<planted::Engine<EngineFault::offload_drops_first_micro_batch>>, "accumulation",
         Verdict::mismatch, 20);
  expect(check_offload<planted::Engine<EngineFault::offload_replays_stale_gradient>>, "unused");
}

namespace {

/// Each replay of a race takes a fresh group, and so over a second.
void expect_planted_races(int replays) {
  using enum planted::Race;
  using planted::StreamedAllGather;
  using planted::StreamedOffloader;
  if (stridecheck::detail::usable_gpus() == 0) SKIP("there is no GPU, or this build has no NCCL");
  const ScratchFolder folder;
  stridecheck::Options options{
      .world = 1, .device = stridecheck::Device::cuda, .seed = 1, .cases = 100, .out = folder.path(), .quiet = true};
  const auto expect_race = [&](Checker racy, Checker twin, const std::string& timing) {
    const stridecheck::Result result = racy(options);
    CAPTURE(result);
    const auto finding = std::ranges::find_if(
        result.findings, [&](const Finding& found) { return stridecheck::detail::contains(found.trigger, timing); });
    CHECK(finding != result.findings.end());
    if (finding == result.findings.end()) return;
    stridecheck::Options again = options;
    again.replay.assign(static_cast<std::size_t>(replays), finding->case_file);
    CHECK(racy(again).new_findings() == replays);
    CHECK_THAT(twin(again), stridecheck::Passes());
  };
  expect_race(stridecheck::check_collectives<StreamedAllGather<misses_stream_wait>>,
              stridecheck::check_collectives<StreamedAllGather<none>>, "late_inputs");
  expect_race(check_offload<StreamedOffloader<reads_host_early>>, check_offload<StreamedOffloader<none>>,
              "accumulation");
  expect_race(check_offload<StreamedOffloader<frees_too_soon>>, check_offload<StreamedOffloader<none>>, "late_streams");
  CHECK_THAT(stridecheck::check_collectives<StreamedAllGather<none>>(options), stridecheck::Passes());
  CHECK_THAT(check_offload<StreamedOffloader<none>>(options), stridecheck::Passes());
}

}  // namespace

TEST_CASE("planted stream races are caught by drawn timing, and their twins pass", "[planted][races][gpu][alone]") {
  expect_planted_races(3);
}

TEST_CASE("planted stream races show in each of many replays", "[.replays]") { expect_planted_races(20); }

TEST_CASE("planted loss-scaling faults are caught", "[planted][training]") {
  using enum planted::ScalerFault;
  expect(check_loss_scaling<planted::Scaler<skips_only_locally>>, "overflow");
  expect(check_loss_scaling<planted::Scaler<ignores_hysteresis>>, "hysteresis");
  expect(check_loss_scaling<planted::Scaler<ignores_minimum>>, "minimum_scale");
  expect(check_loss_scaling<planted::Scaler<clips_before_unscaling>>, "clipping");
  expect(check_loss_scaling<planted::Scaler<forgets_the_window>>, "restore");
  expect(check_loss_scaling<planted::Scaler<misses_nan>>, "nan");
  expect(check_loss_scaling<planted::Engine<EngineFault::scales_twice>>, "loss_scaling", Verdict::mismatch, 20);
  CHECK_THAT(
      expect(check_loss_scaling<planted::Engine<EngineFault::counts_skipped_steps>>, "overflow", Verdict::mismatch, 20)
          .outcome.summary,
      ContainsSubstring("optimizer steps"));
}

TEST_CASE("planted embedding faults are caught", "[planted][training]") {
  using enum planted::EmbeddingFault;
  CHECK_THAT(
      expect(check_embedding<planted::Embedding<takes_any_id>>, "negative_id|id_past_the_end", Verdict::accepted, 200)
          .outcome.summary,
      ContainsSubstring("out of range for a table of"));
  expect(check_embedding<planted::Embedding<pads_in_every_shard>>, "padding_idx", Verdict::mismatch, 200);
  expect(check_embedding<planted::Embedding<smooths_over_a_shard>>, "smoothing");
  expect(check_embedding<planted::Embedding<counts_ignored_labels>>, "ignored_label");
  expect(check_embedding<planted::Embedding<misses_a_shards_first_row>>, "");
  expect(check_embedding<planted::Embedding<keeps_one_of_repeated_ids>>, "repeated_id");
  expect(check_embedding<planted::Embedding<ignores_id_strides>>, "permuted", Verdict::mismatch, 300);
  expect(check_embedding<planted::Embedding<resizes_to_zeros>>, "resized");
  expect(check_embedding<planted::Engine<EngineFault::trains_the_padding_row>>, "padding_idx");
  expect(check_embedding<planted::Engine<EngineFault::clamps_long_sequences>>, "long_sequence", Verdict::accepted, 200);
}

TEST_CASE("planted checkpoint faults are caught", "[planted][training]") {
  expect(check_checkpoint<planted::ReadsTooFewFiles>, "fewer_ranks");
  expect(check_checkpoint<planted::Engine<EngineFault::resumes_without_momentum>>, "momentum", Verdict::mismatch, 20);
  expect(check_checkpoint<planted::Engine<EngineFault::resumes_without_the_schedule>>, "rate_schedule",
         Verdict::mismatch, 30);
}

TEST_CASE("an id out of range is invalid input, named with the table's size, and the run goes on", "[training][gpu]") {
  const ScratchFolder folder;
  const std::string start =
      R"({"format": 1, "suite": "embedding", "case": {"operation": "train", "vocabulary": 8, "layers": [{"kind": "token_embedding"}])";
  stridecheck::detail::write_file(folder.path() / "stray.json", start + R"(, "stray_id": 1000}})");
  stridecheck::detail::write_file(folder.path() / "plain.json", start + "}}");
  // On a GPU the lookup is a device-side assert.
  const auto result = check_embedding<planted::Engine<EngineFault::none>>(
      {.replay = {folder.path() / "stray.json", folder.path() / "plain.json"}});
  CHECK_THAT(stridecheck::detail::cat(result), ContainsSubstring("id 1000 is out of range for a table of 8 rows"));
  CHECK(result.count(Verdict::invalid) == 1);
  CHECK(result.count(Verdict::match) == 1);
  if (result.target.device == stridecheck::Device::cpu)
    SKIP("this ran on the CPU only: there is no GPU, or this build has no NCCL");
}
