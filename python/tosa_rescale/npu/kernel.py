"""The window of a convolution or pool."""

from typing import NamedTuple, Self

from .registers import Registers


class Kernel(NamedTuple):
    """Each pair is for the height, then the width."""

    reach: tuple[int, int]  # The size with its dilation.
    stride: tuple[int, int]
    dilation: tuple[int, int]

    @classmethod
    def of(cls, registers: Registers) -> Self:
        def stride(axis: str) -> int:
            low, high = (registers[f"kernel.stride_{axis}_{bit}"] for bit in ("low", "high"))
            return int(1 + low + 2 * high)

        return cls(
            (registers["kernel.height"], registers["kernel.width"]),
            (stride("y"), stride("x")),
            (registers["kernel.dilation_y"], registers["kernel.dilation_x"]),
        )

    @property
    def size(self) -> tuple[int, int]:
        height, width = ((r - 1) // d + 1 for r, d in zip(self.reach, self.dilation, strict=True))
        return height, width
