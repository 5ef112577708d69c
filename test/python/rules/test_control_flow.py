"""Branches and loops, with a different quantization at every boundary."""

import itertools

import numpy as np
import pytest

from support import U55, Graph, check, compile_source, i8, i16, u8
from support.regions import BRANCHES, LOOPS, branch, for_loop, repeat, while_loop
from tosa_rescale.errors import CompileError, RunError

WHILES = LOOPS[:2]
CODES = np.arange(-128, 128)


def check_with_last_inputs(g, *choices):
    """Runs the graph with each combination of values for its last few one-element arguments."""
    kept, varied = g.inputs[: -len(choices)], g.inputs[-len(choices) :]
    runs = [
        [*kept, *(np.full_like(x, value) for x, value in zip(varied, values, strict=True))]
        for values in itertools.product(*choices)
    ]
    check(g, *runs, refused_on=U55)


def check_both_branches(g):
    check_with_last_inputs(g, [True, False])


def check_trips(form, build):
    """`build(g, loop)` makes a graph; `loop(first, body)` runs for zero, one and many trips."""
    for trips in (0, 1, 7) if form == "scf.for" else (1,):
        g = Graph()
        build(g, lambda first, body, trips=trips: repeat(form, trips, first, body))
        if form == "scf.for":
            check(g, refused_on=U55)
        else:
            check_with_last_inputs(g, [0, 1, 7])


@pytest.mark.parametrize("form", BRANCHES)
@pytest.mark.parametrize("shape", [(), (1,), (1, 1)])
def test_branches_with_their_own_quantizations(form, shape):
    g = Graph()
    x, y = g.input(i8(0.1, -5), CODES), g.input(u8(0.5, 120), (256,))
    (result,) = branch(
        form,
        g.argument("i1", np.ones(shape)),
        [x, y],
        lambda a, b: [(a.q(i8(0.13, 9)) + b.q(i8(0.4, -7))).q(i8(0.6, 3))],
        lambda a, b: [(a.q(i8(0.07, 1)) * b.q(i16(0.01))).q(i16(0.02))],
    )
    g.output(result, i8(0.45, -11))
    g.output(result, i16(0.03))
    check_both_branches(g)


@pytest.mark.parametrize("form", BRANCHES)
def test_branches_with_several_results_of_mixed_kinds(form):
    g = Graph()
    x, wide, unused = g.input(i8(0.1, -5), CODES), g.input(i16(0.001), (9,)), g.input(i8(1), (2,))
    count, flags = g.argument("i32", [5, -7]), g.argument("i1", [True, False])
    results = branch(
        form,
        g.argument("i1", True),
        [x, wide, unused, count, flags],
        lambda a, b, _, n, f: [a, b.op("tanh").q("i16"), n, f.op("logical_not"), a],
        lambda a, b, _, n, f: [(-a).q(u8(0.2, 99)), b.q(i8(0.3)), n.op("maximum", 0), f, a],
    )
    for result, quant in zip(results, ["i8", i16(0.0007), None, None, i8(0.1, -5)], strict=True):
        g.output(result, quant)
    check_both_branches(g)


@pytest.mark.parametrize("form", BRANCHES)
@pytest.mark.parametrize(
    "otherwise",
    [
        lambda a, b: a * b,
        lambda a, b: a.op("sigmoid"),
        lambda a, b: a.graph.const(np.linspace(-3, 3, 256)),
        lambda a, b: (a * 1e-7).q("i8"),
        lambda a, b: (a * 1e7).q("i16"),
        lambda a, b: a.q(i8(np.linspace(0.05, 0.2, 256), axis=0)),
    ],
    ids=["product", "function", "constant", "tiny", "huge", "per_channel"],
)
def test_branches_that_end_far_apart_or_without_a_quantize(form, otherwise):
    g = Graph()
    operands = [g.input(i8(0.1, -5), CODES), g.input(i8(0.02, 7), (256,))]
    condition = g.argument("i1", True)
    (result,) = branch(
        form, condition, operands, lambda a, b: [a + b], lambda a, b: [otherwise(a, b)]
    )
    g.output(result, i8(0.09, 4))
    check_both_branches(g)


@pytest.mark.parametrize("form", BRANCHES)
def test_a_branch_result_used_without_a_quantize(form):
    g = Graph()
    x, y = g.input(i8(0.1, -5), CODES), g.input(i8(0.02, 7), (256,))
    (result,) = branch(
        form,
        g.argument("i1", True),
        [x],
        lambda a: [a.q(i8(0.0431, 3))],
        lambda a: [a.q(i8(0.0337, -9))],
    )
    for value in (result + y, result * y, result.sum(0), result.op("tanh")):
        g.output(value, "i8")
    check_both_branches(g)


@pytest.mark.parametrize("form", BRANCHES)
def test_a_branch_on_quantized_types_and_a_computed_condition(form):
    g = Graph()
    codes = g.argument(u8(0.1, 130), CODES + 128)
    condition = g.input(i8(0.3), [1]) > g.input(i8(0.25), [1])
    (result,) = branch(
        form,
        condition,
        [codes],
        lambda a: [(a.dequantize() * 0.7).quantize(u8(0.08, 100))],
        lambda a: [a.dequantize().relu().quantize(u8(0.08, 100))],
    )
    g.output(result)
    g.output(result.dequantize(), "i8")
    check_with_last_inputs(g, [1, 2])


@pytest.mark.parametrize("form", LOOPS)
@pytest.mark.parametrize(
    ("first", "entry", "end", "result"),
    [
        (i8(0.1, 3), i8(0.1, 3), i8(0.1, 3), i8(0.1, 3)),
        (i8(0.1, -5), i8(0.13, 9), i8(0.2, -20), i8(0.17, 4)),
        (i8(0.0431, -5), None, i8(0.0337, 11), i16(0.0002)),
        (i8(1.0), None, i8(0.001, 7), i16(0.004)),
        (i8(0.001), None, i8(1.0, 7), i16(0.0001)),
        (i16(0.000431), None, i16(0.000337, 100), i16(0.0003)),
        (i16(0.001), i8(0.1), u8(0.07, 100), i16(0.001)),
        (i8(1e-6), None, i8(1e6), i8(1e-6)),
    ],
    ids=["equal", "all_differ", "no_entry", "wide_first", "fine_first", "int16", "mixed", "apart"],
)
def test_a_carried_value_loses_nothing(form, first, entry, end, result):
    def build(g, loop):
        x = g.input(first, (256,))
        (last,) = loop([x], lambda value: [(value.q(entry) * 0.75 + 0.3).q(end)])
        g.output(last, result)

    check_trips(form, build)


@pytest.mark.parametrize("form", LOOPS)
def test_several_carried_values_that_swap_and_pass_through(form):
    def build(g, loop):
        first = [g.input(quant, (64,)) for quant in (i8(0.1, -5), i16(0.0007), u8(0.03, 9))]
        first += [g.const(np.full(64, 0.777)), g.argument("i1", [True, False])]

        def body(a, b, kept, total, flags):
            return [b, a, kept, (total + a * kept).q(i16(0.02)), flags.op("logical_not")]

        *values, flags = loop(first, body)
        for value in values:
            g.output(value, "i16")
        g.output(flags)

    check_trips(form, build)


@pytest.mark.parametrize("form", LOOPS)
def test_a_recurrent_cell_that_captures_values(form):
    def build(g, loop):
        state, drive = g.input(i8(0.01, 3), (1, 2, 8)), g.input(i8(0.02, -9), (1, 2, 8))
        weight, scaled = g.weight(i8(0.002), (1, 8, 8)), drive * 0.5 + 0.1

        def body(h):
            mixed = h.q(i8(1 / 128)).op("matmul", weight).q(i8(0.02))
            return [(mixed + scaled).q(i8(0.03, 2)).op("tanh").q(i8(1 / 127))]

        g.output(loop([state], body)[0], "i8")

    check_trips(form, build)


@pytest.mark.parametrize("form", LOOPS)
def test_a_bounded_body_needs_no_quantize(form):
    def build(g, loop):
        x = g.input(i8(0.1, -5), CODES)
        g.output(loop([x], lambda value: [value.q(i8(0.07)) * 0.9 + 0.5])[0], i8(0.08))

    check_trips(form, build)


@pytest.mark.parametrize("form", WHILES)
@pytest.mark.parametrize("entry", [None, i8(0.5, 3)], ids=str)
def test_a_loop_whose_condition_reads_the_carried_value(form, entry):
    g = Graph()
    other, limit = g.input(i8(0.05), CODES), g.input(i8(0.031), [100])
    results = while_loop(
        form,
        [g.input(i8(0.1, 10), [0]), other],
        lambda value, _: value.q(entry) < limit,
        lambda value, x: [(value.q(i8(0.11)) + 1.0).q(i8(0.07, -9)), (x * 0.8).q(i8(0.04))],
    )
    for result in results:
        g.output(result, i8(0.09, 2))
    check_with_last_inputs(g, [127, 42, 40, 35, -60])


@pytest.mark.parametrize("limits", [(2, 11, 3), (-3, 2, 1), (5, 5, 1), (7, 2, 1)], ids=str)
def test_for_bounds_and_index(limits):
    g = Graph()

    def body(index, value, _):
        scalar = g.emit("arith.index_cast", [index], "i32", 0, type_="i32")
        return [(value + 1.0).q(i8(0.2)), g.emit("tensor.from_elements", [scalar], "i32", [0])]

    value, index = for_loop(limits, [g.input(i8(0.1), CODES), g.const([99], "i32")], body)
    g.output(value, i8(0.2))
    g.output(index)
    check(g, refused_on=U55)


@pytest.mark.parametrize("form", WHILES)
def test_a_counter_that_counts_up(form):
    g = Graph()
    x, trips = g.input(i8(0.1), CODES), g.argument("i32", 3)
    count, value = while_loop(
        form,
        [g.const(0, "i32"), x],
        lambda count, _: count < trips,
        lambda count, value: [count + 1, (value + 1.0).q(i8(0.2))],
    )
    g.output(count)
    g.output(value, i8(0.2))
    check_with_last_inputs(g, [-1, 0, 1, 300])


@pytest.mark.parametrize("inner", BRANCHES + LOOPS)
@pytest.mark.parametrize("outer", BRANCHES + LOOPS)
def test_nesting(outer, inner):
    g = Graph()
    x, captured = g.input(i8(0.1, -5), CODES), g.input(i8(0.01, 30), (256,))

    def nest(form, value, body, end):
        if form in LOOPS:
            return repeat(form, 2, [value], lambda v: [body(v).q(end)])[0]
        condition = g.argument("i1", True)
        return branch(form, condition, [value], lambda v: [body(v).q(end)], lambda v: [-v])[0]

    def innermost(value):
        return value.q(i8(0.12, 7)) * 0.75 + captured

    def middle(value):
        return nest(inner, value.q(i8(0.11, -2)), innermost, i8(0.09, 4)) + 0.5

    g.output(nest(outer, x, middle, i16(0.0005)), i8(0.13, 1))
    choices = [[0, 2]] * (len(g.inputs) - 2)
    check_with_last_inputs(g, *choices) if choices else check(g, refused_on=U55)


@pytest.mark.parametrize("form", WHILES)
def test_a_carried_value_with_no_bound_is_refused(form):
    g = Graph()
    x = g.input(i8(0.1), CODES)
    g.output(repeat(form, 3, [x], lambda value: [value + x])[0], i8(0.2))
    with pytest.raises(CompileError, match="bound"):
        compile_source(g)


@pytest.mark.parametrize("form", WHILES)
def test_a_loop_that_never_ends_raises(form):
    g = Graph()
    first = [g.input(i8(0.1), [0])]
    (last,) = while_loop(form, first, lambda x: x < 5.0, lambda x: [(x * 0.5).q(i8(0.1))])
    g.output(last, i8(0.1))
    compiled = compile_source(g)
    with pytest.raises(RunError, match="did not finish"):
        compiled.run_codes(*g.inputs, timeout=0.3)
    assert compiled.run_codes(np.int8([100])) == 100


@pytest.mark.parametrize("form", LOOPS)
def test_a_clamped_accumulator_needs_no_quantize(form):
    def build(g, loop):
        (last,) = loop([g.input(i8(0.1, -5), (256,))], lambda x: [(x + 0.75).clamp(-8, 6.5)])
        g.output(last, i16(0.001))

    check_trips(form, build)
