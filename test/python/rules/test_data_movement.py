"""Ops that move values without changing them."""

import numpy as np
import pytest

from support import U55, Graph, check, i8, i16, u8, u16
from support.layers import concat

SHAPE = (3, 4, 6)
QUANTS = {
    "int8": i8(0.04, -13),
    "uint8": u8(0.04, 200),
    "int16": i16(0.0003),
    "uint16": u16(0.0003, 1234),
    "per_channel": i8([0.01, 0.03, 0.002, 0.05], [3, -128, 0, 90], axis=1),
}
MOVES = {
    "flatten": lambda x: x.reshape(-1),
    "split_an_axis": lambda x: x.reshape(3, 2, 2, 6),
    "regroup": lambda x: x.reshape(2, 4, 9),
    "transpose": lambda x: x.transpose(1, 2, 0),
    "transpose_twice": lambda x: x.transpose(1, 2, 0).transpose(1, 2, 0),
    "slice": lambda x: x.slice((1, 1, 2), (2, 2, 3)),
    "tile": lambda x: x.tile(1, 2, 3),
    "reverse": lambda x: x.op("reverse", axis=1),
    "identity": lambda x: x.op("identity"),
    "pad": lambda x: x.pad((1, 0, 2, 1, 0, 3)),
    "concat": lambda x: concat([x, x], 1),
}


@pytest.mark.parametrize("source", QUANTS)
def test_each_move_of_a_dequantized_tensor(source):
    g = Graph()
    x = g.input(QUANTS[source], SHAPE)
    for move in MOVES.values():
        g.output(move(x), QUANTS["int8" if source == "per_channel" else source])
        g.output(move(x), "i16")
    check(g)


@pytest.mark.parametrize("source", ["int8", "int16"])
def test_each_move_inside_a_float_stretch(source):
    g = Graph()
    quant = QUANTS[source]
    x, y = g.input(quant, SHAPE), g.input(i8(0.03, 50), SHAPE)
    offsets = g.rng.normal(size=(1, 4, 1))
    for move in MOVES.values():
        for value in (x + y, x * -0.5 + 1.0, x * offsets + offsets, x.clamp(0.51, 2), x.op("cos")):
            g.output(move(value), quant.storage)
        g.output(move(x) * move(y), quant.storage)
    check(g)


@pytest.mark.parametrize("source", QUANTS)
def test_pad_with_any_value(source):
    g = Graph()
    x = g.input(QUANTS[source], SHAPE)
    for fill in (0.0, 0.777, -1000.0, -np.inf):
        for result in (i8(0.04, -13), i16(0.05), i16(0.0001)):
            g.output(x.pad((0, 0, 1, 1, 2, 0), fill), result)
    check(g)


@pytest.mark.parametrize("axis", [0, 1, 2])
def test_concat_of_unequal_scales(axis):
    g = Graph()
    parts = [g.input(quant, SHAPE) for quant in (*QUANTS.values(), i8(1e-9), i8(1e9, 4))]
    parts.append(g.const(g.rng.normal(size=SHAPE)))
    for result in (QUANTS["int8"], u8(0.1, 128), i16(0.0005)):
        g.output(concat(parts, axis), result)
    pair = concat(parts[:2], axis)
    g.output(pair + g.input(i8(0.02), pair.shape), "i8")
    g.output(pair.sum(axis), "i8")
    g.output(pair.op("tanh"), "i8")
    check(g)


def test_concat_of_many():
    g = Graph()
    x = g.input(i8(0.04), (2, 3))
    g.output(concat([(x * (1 + part / 9)).q("i8") for part in range(60)], 0), "i8")
    check(g, taps=False)


def test_split_into_parts_of_their_own_scales():
    g = Graph()
    total = g.input(i8(0.04, 3), (2, 12)) + g.input(i8(0.03), (2, 12))
    for value in (total, total.q("i8")):
        for start, scale in [(0, 0.01), (4, 0.05), (8, 0.3)]:
            g.output(value.slice((0, start), (2, 4)), i8(scale, start))
    check(g)


@pytest.mark.parametrize("source", QUANTS)
def test_gather(source):
    g = Graph()
    x = g.input(QUANTS[source], SHAPE)
    picks = g.rng.integers(0, 4, (1, 7)).repeat(3, 0)
    for source_of_indices in (lambda: g.const(picks, "i32"), lambda: g.argument("i32", picks)):
        indices = source_of_indices()
        g.output(x.op("gather", indices), "i8")
        g.output((x * x).op("gather", indices), "i16")
        check(g, refused_on=U55 if indices in g.arguments else ())


def test_embedding():
    g = Graph()
    tokens = g.argument("i32", [[0, 49, 7, 7, 23]])
    per_row = i8(g.rng.uniform(0.001, 0.03, 50), axis=0)
    tables = [g.weight(quant, (50, 8)) for quant in (i8(0.02, 3), i16(0.0001), per_row)]
    for table in (*tables, g.const(g.rng.normal(size=(50, 8)))):
        g.output(table.reshape(1, 50, 8).op("gather", tokens), "i8")
    check(g, refused_on=U55)


def test_moves_between_a_quantize_and_its_dequantize():
    g = Graph()
    for quant in (i8(0.04, 3), u8(0.04, 130), i16(0.001)):
        codes = g.input(i8(0.03), SHAPE).quantize(quant)
        moved = codes.transpose(2, 0, 1).reshape(6, 12).slice((1, 2), (4, 8))
        g.output(moved.dequantize() + 1.0, "i8")
        g.output(moved)
    check(g)


def test_transposes_around_elementwise_ops_and_reductions():
    g = Graph()
    x, y = (g.input(i8(scale, 5), (4, 4, 4, 4)).transpose(0, 3, 1, 2) for scale in (0.04, 0.03))
    z, row = g.input(i8(0.02), (4, 4, 4, 4)), g.input(i8(0.02), (1, 4, 1, 1))
    for value in (
        x + y,
        x + z,
        x * row,
        x + g.rng.normal(size=(1, 4, 1, 4)),
        x.sum(1),
        x.op("reduce_max", axis=2) - y,
        concat([x, y], 1),
        x.pad((0, 0, 1, 0, 0, 2, 0, 0)),
        x.slice((0, 1, 0, 2), (4, 2, 3, 1)),
        x.tile(1, 2, 1, 1),
        x.op("reverse", axis=1),
    ):
        g.output(value.q("i8").transpose(0, 2, 3, 1), "i8")
    check(g)
