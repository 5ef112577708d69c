"""Expands compressed weights to a flat sequence."""

import struct
import subprocess
import sys
from contextlib import suppress
from importlib import import_module

import numpy as np

from ..ports import Array
from .fault import Fault

# Vela's decoder ends its process on a damaged stream, so it runs in a child.
_SERVER = """
import array, os, struct, sys
from ethosu.mlw_codec import decode
replies = os.fdopen(os.dup(1), "wb")
os.dup2(2, 1)
while header := sys.stdin.buffer.read(4):
    stream = bytearray(sys.stdin.buffer.read(*struct.unpack("=I", header)))
    weights = array.array("h", decode(stream)).tobytes()
    replies.write(struct.pack("=I", len(weights)) + weights)
    replies.flush()
"""

# The header of the fast format: flags, an offset for raw weights, and a palette.
_FAST_HEADER_BYTES = 32
_OFFSET_BYTE = 13
_PALETTE_SIZE, _PALETTE_BITS = 16, 9


class StandardDecoder:
    """For the entropy-coded format of all three NPUs. It starts its child on first use."""

    def __init__(self) -> None:
        self._child: subprocess.Popen[bytes] | None = None

    def decode(self, stream: bytes) -> Array:
        if self._child is None:
            import_module("ethosu.mlw_codec")  # Missing here, it is reported as a missing extra.
            pipe, command = subprocess.PIPE, [sys.executable, "-P", "-c", _SERVER]
            self._child = subprocess.Popen(
                command, stdin=pipe, stdout=pipe, stderr=subprocess.DEVNULL
            )
        assert self._child.stdin and self._child.stdout
        try:
            self._child.stdin.write(struct.pack("=I", len(stream)) + stream)
            self._child.stdin.flush()
            (size,) = struct.unpack("=I", self._child.stdout.read(4))
        except (BrokenPipeError, struct.error):
            raise Fault("its weights are damaged") from None
        return np.frombuffer(self._child.stdout.read(size), np.int16)

    def close(self) -> None:
        if self._child:
            with suppress(BrokenPipeError), self._child:
                self._child.kill()
            self._child = None


def decode_fast(stream: bytes) -> Array:
    """Ethos-U85's second format: raw bytes, or indices of 2 or 4 bits. Padding may follow."""
    if len(stream) < _FAST_HEADER_BYTES:
        raise Fault("its weights are cut off")
    body = np.frombuffer(stream, np.uint8, offset=_FAST_HEADER_BYTES)
    is_raw, is_small = stream[0] & 1, stream[0] & 2
    if is_raw:
        (offset,) = struct.unpack_from("b", stream, _OFFSET_BYTE)
        return np.asarray(body.view(np.int8).astype(np.int16) - offset)
    packed = int.from_bytes(stream[_OFFSET_BYTE + 1 : _FAST_HEADER_BYTES], "little")
    folded = [packed >> i * _PALETTE_BITS & (1 << _PALETTE_BITS) - 1 for i in range(_PALETTE_SIZE)]
    palette = np.array([-(x >> 1) if x & 1 else x >> 1 for x in folded], np.int16)
    bits = 2 if is_small else 4
    indices = body[:, None] >> np.arange(0, 8, bits, dtype=np.uint8) & (1 << bits) - 1
    return np.asarray(palette[indices.ravel()])
