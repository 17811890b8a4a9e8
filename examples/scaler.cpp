// A loss scaler with hysteresis, which clips by the norm over all ranks.

#include <stridecheck/catch2.hpp>
#include <stridecheck/safe.hpp>
#include <stridecheck/training.hpp>

namespace {

struct MyScaler {
  MyScaler(stridecheck::Rank& place, const stridecheck::LossScaling& given)
      : rank(place), config(given), state{given.initial, 0, given.hysteresis} {}

  bool step(std::vector<at::Tensor>& gradients, double clip) {
    at::Tensor squares = at::zeros({}, at::device(rank.device()).dtype(at::kDouble));
    for (const at::Tensor& gradient : gradients) squares += gradient.to(at::kDouble).square().sum();
    stridecheck::SafeCollectives(rank.group()).all_reduce(squares);
    const double norm = std::sqrt(squares.item<double>()) / state.scale;
    const double factor = (clip > 0 ? std::min(1.0, clip / (norm + 1e-6)) : 1) / state.scale;
    for (const at::Tensor& gradient : gradients) gradient.copy_(gradient.to(at::kDouble) * factor);
    if (config.dynamic) update(std::isfinite(norm));
    return std::isfinite(norm);
  }

  void update(bool is_good) {
    state.good_steps = is_good ? state.good_steps + 1 : 0;
    if (!is_good && --state.hysteresis < 1) state = {std::max(state.scale / 2, config.minimum), 0, 1};
    if (state.good_steps == config.growth_window) state = {state.scale * 2, 0, config.hysteresis};
  }

  [[nodiscard]] double scale() const { return state.scale; }
  [[nodiscard]] std::string save() const { return stridecheck::Json(state).dump(); }
  void load(const std::string& saved) { state = stridecheck::Json::parse(saved); }

  struct State {
    double scale;
    int good_steps;
    int hysteresis;
    NLOHMANN_DEFINE_TYPE_INTRUSIVE(State, scale, good_steps, hysteresis)
  };

  stridecheck::Rank& rank;
  stridecheck::LossScaling config;
  State state;
};

}  // namespace

TEST_CASE("my scaler follows the state machine") {
  REQUIRE_THAT(stridecheck::check_loss_scaling<MyScaler>({.seed = 1, .cases = 60}), stridecheck::Passes());
}
