// The products that gradient functions are written in, and the rule for a zero times an infinite slope.
//
// A zero in a gradient is *final* if the function is flat there: a selection left the element out, or the caller's
// seed or a constant factor is zero. It stays zero whatever it meets. Any other zero came from arithmetic, as the
// slope of cos at 0 does, and times an infinite slope it is NaN.
//
// A final zero is *marked* by being -0, and the other sort is +0. Addition and sums keep that right by themselves,
// since only -0 + -0 is -0. Products do not, so a gradient function multiplies and negates `g` only with these, or by
// a positive number. The marks matter only on the way to a steep op (Op::is_steep), and are kept only there.
//
// Each product conjugates its second argument, as the chain rule needs.
#pragma once

#include <spool/core/tape.h>
#include <spool/core/tensor.h>

namespace spool::detail {

/// What the sweep tells the gradient function that its thread is running.
struct ZeroRule {
  bool is_marked = false;        // whether the gradient has marks, and the results need them; else any zero stays zero
  bool is_needed_below = false;  // whether a later gradient function will read the marks of the results
  bool is_linearising = false;   // whether this pass is recorded so that forward mode can go back through it
  bool is_forward_mode = false;  // whether the gradients are tangents, on their way through such a record

  bool is_sweeping = false;  // whether a sweep is under way, around any that starts now
  bool is_nested = false;    // whether this one is inside another

  /// What this sweep has been through so far, with the sweeps inside it.
  struct Passed {
    bool steep = false;        // a steep op, so that `g` may be vast
    bool complement = false;   // after that, one that may have formed 1 - y
    bool steep_slope = false;  // the record of a steep op's gradient
    bool even = false;         // the record of a `chain_even`
    bool any_even = false;     // such a record, whose own op this tape does not know

    bool operator==(const Passed&) const = default;
  } passed;

  bool operator==(const ZeroRule&) const = default;

  /// Whether `g` is a tangent, as it is in a higher derivative, and may be infinite.
  bool may_have_infinite_tangents() const { return passed.steep_slope || (is_forward_mode && passed.steep); }
};
inline constinit thread_local ZeroRule zero_rule;

/// What a selection gives the elements that it left out.
Scalar final_zero(Dtype dtype);
inline Scalar final_zero(const Tensor& g) { return final_zero(g.dtype()); }

/// Where a marked gradient is a final zero.
Tensor is_final_zero(const Tensor& g);

/// `g`, whose zeros are final where `is_flat`, and only there.
Tensor mark_zeros(const Tensor& g, const Tensor& is_flat);
Tensor mark_zeros(const Tensor& g, bool is_flat);

/// `result`, which mixes the elements of `g` along those axes, with marks where all of them are final.
Tensor with_marks_of_rows(const Tensor& result, const Tensor& g, AxisMask axes);

/// `result`, but NaN where it is finite though some of the gradients that went into it are not. For a kernel in which a
/// zero absorbs an infinity: a steep op may have made both, and then their product has no value.
Tensor nan_where_absorbed(const Tensor& result, const Tensor& infinite_terms);

/// False only where that can be seen at once, with no wait and nothing recording.
bool may_not_be_finite(const Tensor& g);

/// g slope and g / run, for a slope that is infinite only where an input is. Any zero in `g` stays as it is.
Tensor chain(const Tensor& g, const Tensor& slope);
Tensor chain_div(const Tensor& g, const Tensor& run);

/// The same for a steep op: only a final zero survives an infinite slope.
Tensor steep_chain(const Tensor& g, const Tensor& slope);
Tensor steep_chain_div(const Tensor& g, const Tensor& run);

/// -g.
Tensor chain_neg(const Tensor& g);

/// g factor, for a constant factor: where that is zero, the result is final whatever `g` is.
Tensor chain_constant(const Tensor& g, const Tensor& factor);

/// -g quotient / divisor, for a constant numerator, whose zeros are final in the same way.
Tensor chain_quotient(const Tensor& g, const Tensor& quotient, const Tensor& divisor);

/// g slope, for a function that is even about each point where the slope is zero, as a square is. What depends on it
/// can only have the derivative 0 there, so that slope takes even an infinite `g` to zero, though not to a final one.
Tensor chain_even(const Context& e, const Tensor& g, const Tensor& slope);

/// The product of two gradients, which is final where either is.
Tensor chain_gradients(const Tensor& a, const Tensor& b);

/// a b, where a zero on either side wins: for values whose limit is known to be zero.
Tensor product_or_zero(const Tensor& a, const Tensor& b);

using FusedGradient = Tensor (*)(const Tensor& x, const Tensor& g);

/// The gradient function of a fused op `first(x, g)` = g conj(f'(x)), given `second(x, g)` = g conj(f''(x)).
Gradients gradient_of_fused(const Context& e, const Tensor& gg, FusedGradient first, FusedGradient second);

/// conj(g), with its marks.
Tensor chain_conj(const Tensor& g);

}  // namespace spool::detail
