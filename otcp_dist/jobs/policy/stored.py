"""Versions that go to a store."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property

from otcp_dist.errors import InputError
from otcp_dist.jobs.policy.gate import COMPARED_VERSIONS, Verdict
from otcp_dist.jobs.policy.loop import Refusal
from otcp_dist.runtime.session import Result
from otcp_dist.store.calibration import Calibration
from otcp_dist.store.promotions import VersionInfo
from otcp_dist.store.versions import Store


@dataclass(frozen=True)
class StoredVersions:
    """A store's versions as they were when first asked for. One run makes one decision."""

    store: Store

    def current(self) -> Calibration | None:
        return self._current

    def sound(self) -> Sequence[Calibration]:
        if self._current is None:
            return []
        retired = [info for info in self._listed if info.status == "retired"]
        earlier = []
        for info in retired[1 - COMPARED_VERSIONS :]:
            with suppress(InputError):  # An old version that is damaged must not stop a new one.
                earlier.append(Calibration.load(self.store, info.version))
        return [*earlier, self._current]

    def refusals(self) -> Sequence[Refusal]:
        statuses = [info.status for info in self._listed]
        current = statuses.index("current") if "current" in statuses else -1
        return [
            Refusal(info.facts["made_at"], info.facts["map_until"], stands=place > current)
            for place, info in enumerate(self._listed)
            if info.status == "refused" and info.facts.get("made_at") is not None
        ]

    def made_from(self, attempt: str) -> str | None:
        # A mere candidate is from a run that died before its decision.
        decided = (info for info in self._listed if info.status != "candidate")
        return next((info.version for info in decided if info.facts.get("attempt") == attempt), None)

    def add(self, candidate: Calibration, verdict: Verdict) -> Calibration:
        published = candidate.publish(self.store, promote=False)
        self.enact(str(published.version), verdict)
        return published

    def enact(self, version: str, verdict: Verdict) -> None:
        """Promote or refuse a stored version, unless another run has changed the current one meanwhile."""
        if verdict.passed:
            self.store.promote(version, verdict.reason, replacing=self._current_name)
        elif version != self._current_name:
            self.store.refuse(version, verdict.reason)

    def describe(self, version: str, verdict: Verdict) -> Result:
        return {
            "version": version,
            "current": version if verdict.passed else self._current_name,
            "refused": not verdict.passed,
            "reason": verdict.reason,
            "gate": {"rows": verdict.rows, "coverage": verdict.coverage, "size_ratio": verdict.size_ratio},
        }

    @cached_property
    def _listed(self) -> list[VersionInfo]:
        return self.store.versions() if self.store.exists() else []

    @property
    def _current_name(self) -> str | None:
        return next((info.version for info in self._listed if info.status == "current"), None)

    @cached_property
    def _current(self) -> Calibration | None:
        return Calibration.load(self.store, self._current_name) if self._current_name else None
