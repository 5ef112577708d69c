// RUN: c++ -std=c++20 -O1 -I%S/../../lib %s \
// RUN:   %S/../../lib/Numerics/Multiplier.cpp -o %t && %t

#undef NDEBUG
#include "Numerics/Multiplier.h"

#include <cassert>

using namespace mlir::tosa_rescale::qdq;

static void checkNearest(double gain, unsigned bits) {
  Multiplier m = Multiplier::nearest(gain, bits);
  assert(m.multiplier >= 0 && m.multiplier < int64_t(1) << (bits - 1));
  assert(m.shift >= Multiplier::kMinShift && m.shift <= Multiplier::kMaxShift);
  assert(std::abs(m.gain() - gain) <=
         std::max(gain * pow2(1 - int(bits)), pow2(-63)));
}

/// No fraction within the limits may lie between the two that bracket x.
static void checkBracket(double x, int64_t limit) {
  auto [below, above] = bracket(x, limit, limit);
  assert(below.value() <= x && x <= above.value());
  for (int64_t p = 0; p <= limit; ++p)
    for (int64_t q = 1; q <= limit; ++q) {
      double fraction = Ratio{p, q}.value();
      assert(fraction <= below.value() || fraction >= above.value());
    }
}

int main() {
  for (unsigned bits : {16u, 32u})
    for (int exponent = -80; exponent < int(bits) - 3; ++exponent)
      for (double near : {1 - 1e-12, 1 - 1e-6, 1.0, 1 + 1e-12, 1.37})
        checkNearest(near * pow2(exponent), bits);

  Multiplier half = Multiplier::nearest(0.5, 32);
  assert(half.apply(1) == 1 && half.apply(-1) == 0 && half.apply(-3) == -1);
  assert(half.legalInputs() == Interval::ofBits(31));

  for (double x : {1e-9, 0.0431 / 0.0337, 0.75, 1.0, M_PI, 254.5, 1e9})
    checkBracket(x, 255);
}
