#include "engine/further/law_fit.h"

#include <algorithm>
#include <boost/math/tools/polynomial.hpp>
#include <cmath>

namespace vramcast {
namespace {

using Polynomial = boost::math::tools::polynomial<double>;

constexpr int kHighestDegree = 4;
constexpr double kExact = 1e-6;
constexpr double kMostError = 0.4;

// Lagrange's, through the first `terms` points, with no power below `lowest`.
Law through(std::span<const Measurement> measured, size_t terms, int lowest) {
  Polynomial sum;
  for (const Measurement& own : measured.first(terms)) {
    Polynomial part = {own.bytes / measured[0].bytes / std::pow(own.value, lowest)};
    for (const Measurement& other : measured.first(terms)) {
      if (&other != &own) part *= Polynomial({-other.value, 1.0}) / (own.value - other.value);
    }
    sum += part;
  }
  Law law;
  law.mutable_coefficients()->Resize(lowest, 0);
  law.mutable_coefficients()->Add(sum.data().begin(), sum.data().end());
  for (const Measurement& one : measured) {
    const double found = factor_at(law, one.value) * measured[0].bytes;
    law.set_error(std::max(law.error(), std::abs(one.bytes - found) / std::max(found, one.bytes)));
  }
  return law;
}

}  // namespace

Law fit_law(std::span<const Measurement> measured) {
  Law nearest;
  nearest.set_error(kMostError);
  for (size_t terms = 1; terms < measured.size(); ++terms) {
    for (int lowest = 0; lowest + static_cast<int>(terms) <= kHighestDegree + 1; ++lowest) {
      Law law = through(measured, terms, lowest);
      if (law.error() < kExact && *law.coefficients().rbegin() > 0) {
        law.clear_error();
        return law;
      }
      if (terms == 1 && law.error() < nearest.error()) nearest = law;
    }
  }
  return nearest.coefficients().empty() ? Law() : nearest;
}

}  // namespace vramcast
