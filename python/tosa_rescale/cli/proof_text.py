"""What `check` prints."""

from typing import Any

from ..proof import source_line


def describe_proof(proof: dict[str, Any], path: str) -> str:
    lines = [f"{_place(v, path)}: error: {_op(v)}: {v['message']}" for v in proof["violations"]]
    if lines:
        lines.append(f"{path}: not proven: {len(lines)} rule(s) can be broken")
    else:
        lines.append(
            f"{path}: proven: no input can cause an overflow"
            f" ({proof['checks']:,} range checks on {proof['operations']:,} ops)"
        )
        if least := proof["least_headroom"]:
            lines.append(
                f"least headroom: {least['bits']:.2f} bits, in {least['what']} of {_op(least)} at"
                f" {_place(least, path)}: {least['range']} within {least['limit']}"
            )
    if count := proof.get("float_operations"):
        lines.append(f"{count:,} float op(s) were not analysed")
    return "\n".join(lines)


def _place(entry: dict[str, Any], path: str) -> str:
    return source_line(entry) or path


def _op(entry: dict[str, Any]) -> str:
    return f"{entry['op']} '{entry['name']}'" if entry["name"] else str(entry["op"])
