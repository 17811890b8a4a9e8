#pragma once

#include <stridecheck/training/case.hpp>
#include <stridecheck/training/record.hpp>
#include <string>
#include <vector>

namespace stridecheck {

/// A setting of an engine that must not change the result.
struct EngineOption {
  std::string name{};          ///< One that ends in `_size` is drawn at and around the parameters' element counts.
  std::vector<Json> values{};  ///< The values other than the plain one, which a case holds by leaving the option out.
  std::string suite{};         ///< The suite that draws it most.

  static void members(auto& self, auto& visit) {
    visit("name", self.name);
    visit("values", self.values);
    visit("suite", self.suite);
  }
};

/// What an engine can do, as data. Every engine can train in float32 with plain SGD.
struct EngineSpec {
  std::vector<EngineOption> options{};
  std::vector<Dtype> compute_dtypes{};  ///< float16 and bfloat16, with float32 master weights.
  std::vector<Dtype> accumulation_dtypes{};
  std::vector<Dtype> communication_dtypes{};
  std::vector<Optimizer> optimizers{Optimizer::sgd};
  bool momentum_and_decay = false;
  bool mixed_dtypes = false;
  bool without_master_weights = false;
  bool clips = false;
  bool scales_loss = false;
  bool resumes_at_another_world = false;
  bool unused_gradient_is_zero = false;

  static void members(auto& self, auto& visit) {
    visit("options", self.options);
    visit("compute_dtypes", self.compute_dtypes);
    visit("accumulation_dtypes", self.accumulation_dtypes);
    visit("communication_dtypes", self.communication_dtypes);
    visit("optimizers", self.optimizers);
    visit("momentum_and_decay", self.momentum_and_decay);
    visit("mixed_dtypes", self.mixed_dtypes);
    visit("without_master_weights", self.without_master_weights);
    visit("clips", self.clips);
    visit("scales_loss", self.scales_loss);
    visit("resumes_at_another_world", self.resumes_at_another_world);
    visit("unused_gradient_is_zero", self.unused_gradient_is_zero);
  }
};

}  // namespace stridecheck
