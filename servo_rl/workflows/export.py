"""`export`: a policy or a twin, in another tool's format."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from servo_rl.errors import SetupError
from servo_rl.files import read_bytes, write_atomically
from servo_rl.policy import Policy
from servo_rl.workflows.result import Result

LIMIT_MB = 500
ONNX_START = b"\x08\x07\x12\x08servo-rl"  # its IR version, and then its producer


@dataclass(kw_only=True)
class ExportResult(Result):
    """What `export` returns.

    Attributes:
        to: The format.
        out: The file.
        notes: What its user must know.
    """

    to: str
    out: Path
    notes: list[str]

    def figures(self) -> dict[str, Any]:
        return {"to": self.to, "out": str(self.out), "notes": self.notes}


def export_policy(policy: Policy, out: Path) -> ExportResult:
    try:
        from servo_rl.policy.onnx import NO_SHIELD, onnx_model
    except ImportError:
        raise SetupError("ONNX needs an extra. Run `pip install '.[onnx]'` in the clone.") from None
    check_replaceable(out, ONNX_START)
    write_atomically(out, onnx_model(policy))
    return ExportResult(to="onnx", out=out, notes=[NO_SHIELD])


def check_replaceable(out: Path, signature: bytes) -> None:
    """Only an earlier export of the same kind is written over, and never the policy, twin or description itself."""
    content = read_bytes(out, "file", LIMIT_MB) if out.exists() else b""
    if content and signature not in content:
        raise SetupError(f"{out} already exists and is no such export, so it was left alone. Choose another --out.")
