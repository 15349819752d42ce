"""What the jobs that compare a version with true values check of their table."""

from otcp_dist.errors import InputError
from otcp_dist.runtime.source import Source
from otcp_dist.store.calibration import Calibration


def require_truth(source: Source, advice: str = "") -> None:
    if not source.layout.has_truth:
        raise InputError(
            f"{source.name} has no true values. Add them, or name them with --target or --label.{advice}"
        )


def reuse_notes(source: Source, calibration: Calibration) -> list[str]:
    if source.table.fingerprint != calibration.facts.fingerprint:
        return []
    return [f"{calibration.version} was calibrated on this very table, so its coverage here proves nothing."]
