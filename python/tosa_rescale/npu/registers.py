"""The instruction set: which fields each command sets, and the names of their modes.

The numbers are those of `ethos_u65_interface.hpp` and `ethos_u85_interface.hpp` in Vela.
"""

from collections.abc import Mapping
from typing import Any, NamedTuple

from .fault import Fault

LONG = 0x4000  # In an opcode: a second word follows, which holds bits 16 to 47 of the operand.
_ADDRESS_BITS = 40


class Registers(dict[str, Any]):
    """The value of each field, by name."""

    def __missing__(self, name: str) -> Any:
        raise Fault(f"it reads the register '{name}', which nothing has set")


class Field(NamedTuple):
    name: str
    first_bit: int
    width: int
    modes: Mapping[int, object] | None = None
    signed: bool = False
    bias: int = 0  # Sizes are stored less one.

    def read(self, operand: int) -> object:
        value = operand >> self.first_bit & (1 << self.width) - 1
        if self.modes is None:
            return (sign_extend(value, self.width) if self.signed else value) + self.bias
        if value not in self.modes:
            raise Fault(f"'{self.name}' has the unknown mode {value}")
        return self.modes[value]


class Address(NamedTuple):
    """An offset or stride, whose top byte is in the first word."""

    name: str

    def read(self, operand: int) -> object:
        return sign_extend((operand & 0xFF) << 32 | operand >> 16, _ADDRESS_BITS)


class Command(NamedTuple):
    fields: tuple[Field | Address, ...]
    operation: str | None = None  # None if it only sets registers.


def sign_extend(value: int, bits: int) -> int:
    return value - (value >> bits - 1 << bits)


def _set(*fields: Field | Address) -> Command:
    return Command(fields)


def _mode(name: str, first_bit: int, width: int, *modes: object) -> Field:
    return Field(name, first_bit, width, dict(enumerate(modes)))


def _size(name: str) -> Command:
    return _set(Field(name, 0, 16, bias=1))


def _region(name: str) -> Field:
    return Field(f"{name}.region", 0, 3)


def _precision(name: str, *rest: Field) -> Command:
    return _set(
        Field(f"{name}.signed", 0, 1),
        _mode(f"{name}.bits", 1 if name == "ofm" else 2, 2, 8, 16, 32, 64),
        _mode(f"{name}.bricks", 6, 2, False, True),
        *rest,
    )


def _feature_map(name: str, short: int, zero_point: int, long: int) -> dict[int, Command]:
    """The registers that the two inputs and the output each have, from these opcodes on."""
    addresses = ("base0", "base1", "base2", "base3", "stride_x", "stride_y", "stride_c")
    return {
        zero_point: _set(Field(f"{name}.zero_point", 0, 16)),
        short + 0xA: _size(f"{name}.width0"),
        short + 0xB: _size(f"{name}.height0"),
        short + 0xC: _size(f"{name}.height1"),
        short + 0xF: _set(_region(name)),
        **{LONG + long + i: _set(Address(f"{name}.{each}")) for i, each in enumerate(addresses)},
    }


def _stream(name: str, opcode: int) -> dict[int, Command]:
    return {
        LONG + opcode: _set(Address(f"{name}.base")),
        LONG + opcode + 1: _set(Field(f"{name}.length", 16, 32)),
    }


def _dma_region(name: str, *rest: Field) -> Command:
    return _set(_region(name), Field(f"{name}.internal", 8, 1), *rest)


def _operation(name: str, width: int, modes: Mapping[int, object]) -> Command:
    return Command((Field("mode", 0, width, modes),), name)


_DIMENSIONS = (1, 2, 3)
_ELEMENTWISE = dict(
    enumerate(("mul", "add", "sub", "min", "max", "lrelu", "abs", "clz", "shr", "shl"))
)
_POOLS = ("max", "average", "reduce_sum")
# Waits, interrupts, counters and the layout of on-chip buffers change the time, but no value.
_TIMING = _set()

_COMMON: dict[int, Command] = {
    0x000: Command((), "stop"),
    0x003: Command((), "depthwise"),
    0x010: Command((), "dma"),
    **dict.fromkeys((0x001, 0x011, 0x012, 0x013, 0x115, 0x116, 0x12F), _TIMING),
    **{
        0x100 + i: _set(Field(f"pad.{side}", 0, 7))
        for i, side in enumerate(("top", "left", "right", "bottom"))
    },
    0x104: _size("ifm.depth"),
    0x107: _set(_mode("ifm.upscale", 0, 2, None, "nearest", "zeros")),
    0x111: _size("ofm.width"),
    0x112: _size("ofm.height"),
    0x113: _size("ofm.depth"),
    0x117: _size("ofm.block_depth"),
    0x120: _size("kernel.width"),
    0x121: _size("kernel.height"),
    0x122: _set(
        Field("kernel.stride_x_low", 0, 1),
        Field("kernel.stride_y_low", 1, 1),
        Field("kernel.part_first", 2, 1),
        Field("kernel.dilation_x", 3, 1, bias=1),
        Field("kernel.dilation_y", 4, 1, bias=1),
        _mode("kernel.part_size", 5, 1, 8),
        Field("kernel.stride_x_high", 6, 1),
        Field("kernel.stride_y_high", 9, 1),
    ),
    0x126: _set(Field("activation.min", 0, 16)),
    0x127: _set(Field("activation.max", 0, 16)),
    0x128: _set(_region("weights")),
    0x129: _set(_region("scales")),
    0x132: _set(Field("dma.size0", 0, 16)),
    0x133: _set(Field("dma.size1", 0, 16)),
    LONG + 0x30: _set(Address("source.base")),
    LONG + 0x31: _set(Address("destination.base")),
    LONG + 0x32: _set(Address("dma.length")),
    **_feature_map("ifm", 0x100, 0x109, 0x00),
    **_feature_map("ofm", 0x110, 0x118, 0x10),
    **_feature_map("ifm2", 0x180, 0x189, 0x80),
    **_stream("weights0", 0x20),
    **_stream("scales0", 0x22),
    **_stream("weights1", 0x90),
}

_U55_ROUNDINGS = ("double", "towards_zero", "natural")
# "table" reads the slot that the low three bits name.
_U55_ACTIVATIONS = {0: None, 3: "tanh", 4: "sigmoid", **dict.fromkeys(range(16, 24), "table")}

U55: dict[int, Command] = {
    **_COMMON,
    0x002: Command((), "conv"),
    0x005: _operation("pool", 3, dict(enumerate(_POOLS))),
    0x006: _operation("elementwise", 6, _ELEMENTWISE),
    **dict.fromkeys((0x10D, 0x12D, 0x18D), _TIMING),
    0x105: _precision(
        "ifm",
        _mode("scaled_operand", 8, 2, None, "a", "b"),
        _mode("ifm.rounding", 14, 2, *_U55_ROUNDINGS),
    ),
    0x114: _precision(
        "ofm", Field("ofm.global_scale", 8, 1), _mode("ofm.rounding", 14, 2, *_U55_ROUNDINGS)
    ),
    0x123: _set(Field("cores", 0, 1, bias=1)),
    0x124: _set(_mode("accumulator.bits", 0, 2, 32, 40)),
    0x125: _set(
        Field("activation", 0, 5, _U55_ACTIVATIONS),
        Field("activation.table", 0, 3),
        Field("activation.forced_type", 12, 3, {0: None, 2: "uint8", 3: "int8", 5: "int16"}),
    ),
    # Vela 5.2 never gives these NPUs a transfer in more than one dimension.
    0x130: _dma_region("source", _mode("dma.dimensions", 9, 2, 1)),
    0x131: _dma_region("destination", _mode("dma.dimensions", 9, 2, 1)),
    0x180: _set(
        Field("ifm2.broadcast", 0, 3), Field("ifm2.is_first", 6, 1), Field("ifm2.scalar", 7, 1)
    ),
    0x181: _set(Field("scalar", 0, 16)),
    0x185: _precision("ifm2"),
    LONG + 0x24: _set(Field("ofm.shift", 0, 6), Field("ofm.scale", 16, 32)),
    LONG + 0x25: _set(Field("a.shift", 0, 6), Field("a.scale", 16, 32)),
    LONG + 0x26: _set(Field("b.scale", 16, 16)),
    **_stream("scales1", 0x92),
}
# What the older NPUs always do, in the fields by which Ethos-U85 chooses.
U55_FIXED: dict[str, object] = {
    **dict.fromkeys(("ifm.storage", "ifm2.storage", "ofm.storage"), "memory"),
    "ofm.reverse": None,
    "ofm.transpose": (0, 1, 2),
    "ofm.double_rounding": 0,
    "ifm.broadcast": 0,
    "ifm.scalar": 0,
    "accumulator.input": "reset",
    "accumulator.hold": 0,
    "weights.fast": 0,
    "weights.from_ifm2": 0,
    "source.indexed": 0,
    "destination.indexed": 0,
    "cores": 1,
}


def _storage(name: str) -> Field:
    return Field(f"{name}.storage", 14, 2, {0: "memory", 2: "chain", 3: None})


def _scale(name: str, *roundings: str) -> Command:
    return _set(
        Field(f"{name}.shift", 0, 6),
        Field(f"{name}.double_rounding", 6, 5),
        _mode(f"{name}.rounding", 13, 3, *roundings),
        Field(f"{name}.scale", 16, 31),
    )


def _broadcast(name: str) -> Command:
    return _set(Field(f"{name}.broadcast", 0, 3), Field(f"{name}.scalar", 3, 1))


def _resize_step(axis: str) -> Command:
    return _set(Field(f"resize.{axis}.step", 0, 4), Field(f"resize.{axis}.step_rest", 16, 11))


_U85_ELEMENTWISE = {
    **_ELEMENTWISE,
    **{10: "lsr", 11: "div", 16: "eq", 17: "ne", 18: "ge", 19: "gt"},
    **{33: "and", 34: "or", 35: "xor", 36: "not", 42: "and_not"},
}
_U85_ACTIVATIONS = {
    0: None,
    **dict.fromkeys((1, 4, 5, 7), "table"),
    **dict.fromkeys((8, 9), "interpolated_table"),
    **{10: "tanh", 11: "sigmoid"},
}
# For each axis in memory, the axis of height, width and depth that it holds.
_TRANSPOSES = {0: (0, 1, 2), 1: (1, 0, 2), 2: (0, 2, 1), 3: (1, 2, 0), 6: (2, 0, 1), 7: (2, 1, 0)}

U85: dict[int, Command] = {
    **_COMMON,
    0x002: Command((Field("weights.from_ifm2", 0, 1),), "conv"),
    0x005: _operation(
        "pool", 3, dict(enumerate((*_POOLS, "sum", "none", "min", "argmax_x", "argmax_y")))
    ),
    0x006: _operation("elementwise", 6, _U85_ELEMENTWISE),
    0x007: _operation("resize", 2, {0: "bilinear", 2: "nearest"}),
    LONG + 0x100: Command((Field("branch.if_set", 0, 1), Field("branch.target", 16, 32)), "branch"),
    0x105: _precision("ifm", _storage("ifm")),
    0x108: _broadcast("ifm"),
    0x114: _precision(
        "ofm",
        Field("ofm.global_scale", 8, 1),
        _mode("ofm.reverse", 9, 2, None, 0, 1, 2),
        Field("ofm.transpose", 11, 3, _TRANSPOSES),
        _storage("ofm"),
    ),
    0x124: _set(
        _mode("accumulator.bits", 0, 2, 32, 48),
        _mode("accumulator.input", 4, 2, "reset", "keep", "ifm2"),
        Field("accumulator.hold", 6, 1),
        _mode("microblock.pixels", 8, 3, 1, 2, 4, 4, 8, 16),
    ),
    0x125: _set(
        Field("activation", 0, 5, _U85_ACTIVATIONS),
        Field("activation.table", 5, 3),
        Field("activation.unclipped", 12, 1),
    ),
    0x12A: _size("resize.x.denominator"),
    0x12B: _size("resize.y.denominator"),
    0x12C: _set(Field("resize.x.offset", 0, 12, signed=True)),
    0x12D: _set(Field("resize.y.offset", 0, 12, signed=True)),
    0x12E: _set(Field("weights.fast", 0, 1), Field("weights.sparse", 4, 1)),
    0x130: _dma_region(
        "source", _mode("dma.dimensions", 9, 2, *_DIMENSIONS), Field("source.indexed", 11, 1)
    ),
    0x131: _dma_region("destination", Field("destination.indexed", 11, 1)),
    0x134: _set(_region("indices")),
    0x180: _broadcast("ifm2"),
    0x185: _precision("ifm2", _storage("ifm2")),
    LONG + 0x24: _scale(
        "ofm", "double", "natural", "double_up", "symmetric", "towards_zero", "down"
    ),
    LONG + 0x25: _scale("ifm", "double", "natural"),
    LONG + 0x26: _scale("ifm2", "double", "natural"),
    LONG + 0x27: _set(Field("scalar", 16, 32)),
    LONG + 0x33: _set(Address("source.stride0")),
    LONG + 0x34: _set(Address("source.stride1")),
    LONG + 0x35: _set(Address("destination.stride0")),
    LONG + 0x36: _set(Address("destination.stride1")),
    LONG + 0x37: _set(Address("indices.base")),
    LONG + 0x38: _set(Field("indices.max", 16, 31)),
    LONG + 0x39: _set(Address("indices.skip")),
    **_stream("weights2", 0x92),
    **_stream("weights3", 0x94),
    LONG + 0x96: _resize_step("x"),
    LONG + 0x97: _resize_step("y"),
}
