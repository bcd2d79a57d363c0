// Seeded draws. The standard library's distributions differ between its versions; these do not.

#ifndef TESTS_SIM_RANDOM_H_
#define TESTS_SIM_RANDOM_H_

#include <cmath>
#include <cstdint>
#include <numbers>
#include <random>

namespace buildml::sim {

class Random {
 public:
  // Draws for different purposes from one seed are unrelated.
  enum class Purpose { kCommits, kNoise, kHostChoice };

  Random(int seed, Purpose purpose) {
    std::seed_seq seeds = {seed, static_cast<int>(purpose)};
    engine_.seed(seeds);
  }

  size_t Below(size_t bound) { return engine_() % bound; }
  bool Chance(double probability) { return Uniform() <= probability; }

  // Both have a mean of 1.
  double Weibull(double shape) {
    return std::pow(-std::log(Uniform()), 1 / shape) / std::tgamma(1 + 1 / shape);
  }
  double LogNormal(double sigma) {
    const double radius = std::sqrt(-2 * std::log(Uniform()));
    const double normal = radius * std::cos(2 * std::numbers::pi * Uniform());
    return std::exp(sigma * normal - sigma * sigma / 2);
  }

 private:
  // In (0, 1].
  double Uniform() { return static_cast<double>((engine_() >> 11) + 1) * 0x1p-53; }

  std::mt19937_64 engine_;
};

}  // namespace buildml::sim

#endif  // TESTS_SIM_RANDOM_H_
