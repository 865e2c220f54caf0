// What happened to a tensor that does not hold its source's values.
#pragma once

#include "compare/difference.h"

namespace voxrecipe {

// An order that a convolution's kernel, [out, in, taps], is mistakenly stored in.
struct KernelOrder {
  const char* name;
  int64_t outs, ins, taps;
  int64_t start, per_out, per_in, per_tap;

  // Calls `visit` with each value's usual position, and its position in this order.
  template <class Visit>
  void for_each(const Visit& visit) const {
    for (int64_t i = 0; i < outs * ins * taps; ++i) {
      visit(i, start + i / taps / ins * per_out + i / taps % ins * per_in + i % taps * per_tap);
    }
  }
};

std::vector<KernelOrder> kernel_orders(int64_t outs, int64_t ins, int64_t taps);

// Whether one shape only merges axes of the other, so that the same values mean the same.
bool is_reshape(const Shape& first, const Shape& second);

// The order that the values are in, if it is a well-known one: "transposed". Or else empty.
// `heads` are the counts of attention heads that the model has.
std::string recognise_order(const Stored& stored, const Source& expected,
                            const std::vector<int64_t>& heads);

// What was done to the values, where that can be told: "100 times too large". Or else empty.
std::string recognise_damage(const Stored& stored, const Source& expected,
                             const Difference& difference);

// The same for what shows less surely, and so is asked last: "quantised twice".
std::string recognise_loss(const Stored& stored, const Source& expected,
                           const Difference& difference);

}  // namespace voxrecipe
