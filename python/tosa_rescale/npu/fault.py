"""How the parts of the simulator stop."""


class Fault(Exception):
    """The program is damaged, or asks for what is not defined. The caller adds the place."""
