"""Decodes the driver's payload: which NPU it is for, and its commands."""

import struct
from dataclasses import dataclass
from functools import cache

from . import registers
from .fault import Fault

_WORD = 4
_CONFIGURATION, _COMMAND_STREAM, _PADDING = 1, 2, 5  # The driver's actions in a COP1 payload.
_LOCAL_ADDRESSING = 2
_PRODUCTS = {0: "ethos-u55", 1: "ethos-u65", 2: "ethos-u85"}
_MACS = {
    "ethos-u55": (32, 64, 128, 256),
    "ethos-u65": (256, 512),
    "ethos-u85": (128, 256, 512, 1024, 2048),
}
TABLE_BYTES = 2048


@dataclass(frozen=True)
class Npu:
    product: str
    macs: int
    weight_decoders: int
    on_chip_bytes: int  # Of one core. The lookup tables are at their end.

    @property
    def is_u85(self) -> bool:
        return self.product == "ethos-u85"


@dataclass(frozen=True)
class Step:
    """An operation, with the registers that were set since the one before."""

    offset: int  # Of its first command, in bytes.
    writes: dict[str, object]
    operation: str | None


@dataclass(frozen=True)
class Payload:
    npu: Npu
    steps: tuple[Step, ...]
    has_port_regions: bool  # Inputs and outputs lie outside the scratch memory.


def decode_payload(payload: bytes) -> Payload:
    words = struct.unpack_from(f"<{len(payload) // _WORD}I", payload)
    try:
        if payload.startswith(b"COP1"):
            configuration, features, stream = _split_cop1(words)
        elif payload.startswith(b"COP2"):
            configuration, features, stream = _split_cop2(words)
        else:
            raise Fault("it holds no Ethos-U command stream")
        npu = _npu(configuration)
        return Payload(npu, _steps(stream, npu.is_u85), features == _LOCAL_ADDRESSING)
    except IndexError:
        raise Fault("the command stream is cut off") from None


def _split_cop1(words: tuple[int, ...]) -> tuple[int, int, tuple[int, ...]]:
    if words[1] & 0xFF != _CONFIGURATION:
        raise Fault("the command stream does not say which NPU it is for")
    at = 4
    while words[at] & 0xFF == _PADDING:
        at += 1
    if words[at] & 0xFF != _COMMAND_STREAM:
        raise Fault(f"the payload has the unknown driver action {words[at] & 0xFF}")
    length = (words[at] >> 8 & 0xFF) << 16 | words[at] >> 16
    return words[2], 0, _exactly(words, at + 1, length)


def _split_cop2(words: tuple[int, ...]) -> tuple[int, int, tuple[int, ...]]:
    entry_bytes, metadata_bytes, configuration, features = (words[i] for i in (5, 6, 10, 12))
    start = 7 + metadata_bytes // _WORD
    return configuration, features, _exactly(words, start, 6 + entry_bytes // _WORD - start)


def _exactly(words: tuple[int, ...], start: int, count: int) -> tuple[int, ...]:
    if not 0 <= count <= len(words) - start:
        raise IndexError
    return words[start : start + count]


def _npu(configuration: int) -> Npu:
    product, macs = _PRODUCTS.get(configuration >> 28), 1 << (configuration & 0xF)
    if product is None or macs not in _MACS[product]:
        raise Fault(f"the command stream is for an unknown NPU ({configuration:#010x})")
    if product == "ethos-u85":
        return Npu(product, macs, 1 << (configuration >> 12 & 3), TABLE_BYTES)
    cores = 2 if macs == 512 else 1
    return Npu(product, macs, cores, max((configuration >> 8 & 0xFF) * 1024 // cores, TABLE_BYTES))


def _steps(words: tuple[int, ...], is_u85: bool) -> tuple[Step, ...]:
    """A step also ends where a branch lands, so that each target starts one."""
    table = registers.U85 if is_u85 else registers.U55

    @cache
    def decode(opcode: int, operand: int) -> tuple[dict[str, object], str | None]:
        if opcode not in table:
            raise Fault(f"unknown opcode {opcode:#06x}")
        fields, operation = table[opcode]
        return {field.name: field.read(operand) for field in fields}, operation

    commands = []
    at = 0
    while at < len(words):
        opcode, operand = words[at] & 0xFFFF, words[at] >> 16
        is_long = bool(opcode & registers.LONG)
        try:
            command = decode(opcode, operand | words[at + 1] << 16 if is_long else operand)
        except Fault as fault:
            raise Fault(f"command at byte {at * _WORD}: {fault}") from None
        commands.append((at * _WORD, *command))
        at += 1 + is_long

    targets = {writes["branch.target"] for _, writes, kind in commands if kind == "branch"}
    if stray := targets - {offset for offset, _, _ in commands}:
        raise Fault(f"a branch leads to byte {stray.pop()}, where no command starts")
    steps: list[Step] = []
    start, pending = 0, dict[str, object]()
    for index, (offset, writes, operation) in enumerate(commands, 1):
        pending |= writes
        following = commands[index][0] if index < len(commands) else offset
        if operation or following in targets:
            steps.append(Step(start, pending, operation))
            start, pending = following, {}
    return tuple(steps)
