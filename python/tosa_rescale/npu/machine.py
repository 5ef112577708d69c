"""The state of the NPU during one inference."""

from dataclasses import dataclass, field

import numpy as np

from ..ports import Array
from .commands import Npu
from .fault import Fault
from .memory import Memory, Shape, element_type, require_size
from .registers import Registers, sign_extend
from .weights import WeightReader


@dataclass
class Machine:
    npu: Npu
    registers: Registers
    memory: Memory
    weights: WeightReader
    # Ethos-U85 only: results that pass from op to op without memory, and what a branch tests.
    chain: dict[int, Array] = field(default_factory=dict)
    accumulators: Array | None = None
    result_flag: bool | None = None

    @property
    def ofm_shape(self) -> Shape:
        """Before any transpose."""
        shape = (
            self.registers["ofm.height"],
            self.registers["ofm.width"],
            self.registers["ofm.depth"],
        )
        require_size(*shape)
        return shape

    def as_type_of(self, name: str, value: int, bits: int = 16) -> int:
        """A register's value, with the signedness of a feature map."""
        return sign_extend(value, bits) if self.registers[f"{name}.signed"] else value

    def zero_point(self, name: str) -> int:
        return self.as_type_of(name, self.registers[f"{name}.zero_point"])

    def read(self, name: str, shape: Shape) -> Array:
        """An input, less its zero point."""
        storage = self.registers[f"{name}.storage"]
        if storage == "memory":
            return self.centred(name, self.memory.read(self.registers, name, shape))
        chained = self.chain.get(self.registers[f"{name}.region"]) if storage else None
        if chained is None or chained.shape != shape:
            raise Fault(f"no op before it left an {name} of shape {shape}")
        dtype = element_type(self.registers, name)
        return self.centred(name, chained.astype(dtype).astype(np.int64))

    def centred(self, name: str, codes: Array) -> Array:
        zero_point = self.zero_point(name)
        if zero_point and self.registers[f"{name}.bits"] > 16:
            raise Fault(f"its {name} has more than 16 bits and a zero point, which is not defined")
        return codes - zero_point if zero_point else codes

    def write(self, values: Array) -> None:
        registers = self.registers
        self.result_flag = bool(values[-1, -1, -1])
        if registers["ofm.storage"] == "chain":
            self.chain[registers["ofm.region"]] = values.astype(element_type(registers, "ofm"))
        elif registers["ofm.storage"] == "memory":
            if registers["ofm.reverse"] is not None:
                values = np.flip(values, registers["ofm.reverse"])
            self.memory.write(registers, values.transpose(registers["ofm.transpose"]))
