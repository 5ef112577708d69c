"""The NPU, the system and the memory mode that Vela compiles for."""

import configparser
import io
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
        raise InputError(f"{config}: error: choose a {option}: it has {', '.join(offered)}")
    return usual


def _names(sections: _Sections, prefix: str) -> list[str]:
    return [name.removeprefix(prefix) for name in sections if name.startswith(prefix)]


def _read_config(path: StrPath) -> _Sections:
    try:
        sections = _parse(read_input(path).decode("utf-8-sig"), str(path))
    except (UnicodeDecodeError, configparser.Error) as error:
        raise InputError(f"{path}: error: not a Vela configuration in UTF-8: {error}") from None
    if not any(name.startswith((_SYSTEM, _MEMORY)) for name in sections):
        raise InputError(f"{path}: error: no section [{_SYSTEM}NAME] or [{_MEMORY}NAME]")
    return sections


@cache
def _velas_sections() -> _Sections:
    with explain_missing_extra():
        ini = files("ethosu") / "config_files" / "Arm" / "vela.ini"
    return _parse(ini.read_text(encoding="utf-8"), "Arm/vela.ini")


def _parse(text: str, name: str) -> _Sections:
    parser = _parser()
    parser.read_string(text, name)
    return {section: dict(parser[section]) for section in parser.sections()}


class _CaseKeepingParser(configparser.ConfigParser):
    def optionxform(self, optionstr: str) -> str:
        return optionstr


def _parser() -> configparser.ConfigParser:
    return _CaseKeepingParser(interpolation=None, inline_comment_prefixes=";")
