"""The NPU, the system and the memory mode that Vela compiles for."""

import configparser
import io
import re
from dataclasses import dataclass, field
from functools import cache
from importlib.resources import files

from ..errors import InputError
from ..extras import explain_missing_extra
from ..files import StrPath, read_input
from ..options import ACCELERATORS, family_of, require_choice

# The system and the memory mode of each family, from Vela's own Arm/vela.ini. They are
# ExecuTorch's defaults, for which its examples lay out the memory of Arm's reference systems.
_DEFAULTS = {
    "ethos-u55": ("Ethos_U55_High_End_Embedded", "Shared_Sram"),
    "ethos-u65": ("Ethos_U65_High_End", "Dedicated_Sram_384KB"),
    "ethos-u85": ("Ethos_U85_SYS_DRAM_Mid", "Sram_Only"),
}
_SYSTEM, _MEMORY = "System_Config.", "Memory_Mode."
_MEMORIES = ("Sram", "Dram", "OnChipFlash", "OffChipFlash")
_PORTS = ("Axi0", "Axi1")
_NUMBER = re.compile(r"[0-9]*\.?[0-9]+([eE][-+]?[0-9]+)?")

_Sections = dict[str, dict[str, str]]


@dataclass(frozen=True)
class Settings:
    accelerator: str
    system_config: str
    memory_mode: str
    ini: str = field(repr=False)  # Vela's own sections and the user's.


def choose_settings(
    accelerator: str,
    system_config: str | None = None,
    memory_mode: str | None = None,
    config: StrPath | None = None,
) -> Settings:
    """The sections of `config` add to Vela's own, and replace those of the same name."""
    require_choice("accelerator", accelerator, ACCELERATORS)
    users = {} if config is None else _read_config(config)
    sections = _velas_sections() | users
    system, memory = _DEFAULTS[family_of(accelerator)]
    if system_config is None:
        system_config = _default(system, _names(users, _SYSTEM), "system_config", config)
    if memory_mode is None:
        memory_mode = _default(memory, _names(users, _MEMORY), "memory_mode", config)
    require_choice("system_config", system_config, _names(sections, _SYSTEM))
    require_choice("memory_mode", memory_mode, _names(sections, _MEMORY))
    parser, text = _parser(), io.StringIO()
    parser.read_dict(sections)
    parser.write(text, space_around_delimiters=False)
    return Settings(accelerator, system_config, memory_mode, text.getvalue())


def _default(usual: str, offered: list[str], option: str, config: StrPath | None) -> str:
    if len(offered) == 1:
        return offered[0]
    if offered and usual not in offered:
        raise InputError.in_file(config, f"choose a {option}: it has {', '.join(offered)}")
    return usual


def _names(sections: _Sections, prefix: str) -> list[str]:
    return [name.removeprefix(prefix) for name in sections if name.startswith(prefix)]


def _read_config(path: StrPath) -> _Sections:
    try:
        sections = _parse(
            read_input(path).decode("utf-8-sig"), str(path), _parser(keeps_case=False)
        )
    except (UnicodeDecodeError, configparser.Error) as error:
        raise InputError.in_file(path, f"not a Vela configuration in UTF-8: {error}") from None
    sections = {name: x for name, x in sections.items() if name.startswith((_SYSTEM, _MEMORY))}
    if not sections:
        raise InputError.in_file(path, f"no section [{_SYSTEM}NAME] or [{_MEMORY}NAME]")
    return {
        section: dict(_entry(key, value, section, path) for key, value in entries.items())
        for section, entries in sections.items()
    }


def _entry(key: str, value: str, section: str, path: StrPath) -> tuple[str, str]:
    """In Vela's own spelling, since its two readers differ on the case of a key."""
    memories = {memory.lower(): memory for memory in _MEMORIES}
    head, separator, rest = key.partition("_")
    key = memories.get(head, head) + separator + rest
    choices = _MEMORIES if key.endswith("_port") else _PORTS if key.endswith("_mem_area") else ()
    if choices:
        if spelt := [choice for choice in choices if choice.lower() == value.lower()]:
            return key, spelt[0]
    elif key == "inherit" or _NUMBER.fullmatch(value):
        return key, value
    expected = " or ".join(choices) or "a number"
    raise InputError.in_file(path, f"in [{section}], {key} must be {expected}, not {value!r}")


@cache
def _velas_sections() -> _Sections:
    with explain_missing_extra():
        ini = files("ethosu") / "config_files" / "Arm" / "vela.ini"
    return _parse(ini.read_text(encoding="utf-8"), "Arm/vela.ini", _parser())


def _parse(text: str, name: str, parser: configparser.ConfigParser) -> _Sections:
    parser.read_file(text.splitlines(), name)
    return {section: dict(parser[section]) for section in parser.sections()}


def _parser(keeps_case: bool = True) -> configparser.ConfigParser:
    parser = configparser.ConfigParser(interpolation=None, inline_comment_prefixes=(";", "#"))
    if keeps_case:
        parser.optionxform = str  # type: ignore[assignment, method-assign]
    return parser
