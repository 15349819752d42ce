"""The stream of the scheduled jobs: the rows that have arrived, counted in the store's history."""

from collections.abc import Mapping
from dataclasses import astuple, dataclass, field
from functools import cached_property
from typing import Any, Self

from otcp_dist.errors import InputError
from otcp_dist.jobs.policy.loop import describe_broken, find_broken, signs_by_window
from otcp_dist.jobs.policy.step import Rules
from otcp_dist.jobs.serve.recent import Recent
from otcp_dist.jobs.serve.recipe import recipe_of, same_recipe
from otcp_dist.monitoring.broken import REFERENCE_WINDOWS, Signs, stray_windows
from otcp_dist.runtime.session import Result, Session
from otcp_dist.settings.serve import WatchJob
from otcp_dist.store.cache import key_of, recall, remember
from otcp_dist.store.calibration import Calibration
from otcp_dist.store.history import controller_level, drift_since
from otcp_dist.store.versions import Store
from otcp_dist.tasks.layout import Layout
from otcp_dist.tasks.rows import Rows


@dataclass
class Arrived:
    job: WatchJob
    store: Store
    recent: Recent
    session: Session
    review: Result = field(default_factory=dict)
    """What `monitor` would say of the current version, once that has been observed."""

    @classmethod
    def gather(cls, job: WatchJob, store: Store, session: Session) -> Self:
        return cls(job, store, session.stage("gather", Recent.gather, job, store, session.pool), session)

    @cached_property
    def rules(self) -> Rules:
        return Rules.of(self.job)

    @cached_property
    def layout(self) -> Layout:
        return self.recent.layout(self.session.pool)

    @property
    def model(self) -> str | None:
        return self.recent.model

    @property
    def recipe(self) -> str:
        return recipe_of(self.job, self.recent.predictor)

    @cached_property
    def broken(self) -> Mapping[int, str]:
        names, signs = self._signs(self._newest(self._horizon + REFERENCE_WINDOWS))
        found = find_broken(signs, self._stray, names, self.rules.policy)
        # The oldest windows are there only to be compared with.
        wanted = {*self._newest(self._horizon), *self._stray}
        return {window: reason for window, reason in found.items() if window in wanted}

    def has_recipe(self, version: Calibration) -> bool:
        same_model = not self.job.model or version.layout.model_fingerprint == self.recent.predictor
        return same_model and same_recipe(version, self.job, self.recent.predictor)

    def finished(self, count: int) -> Mapping[int, tuple[int, int]]:
        windows = sorted(w for w in self.recent.counts if w < self.recent.end and w not in self._stray)
        return {window: self.recent.counts[window] for window in windows[-count:]}

    def rows(self, windows: range, layout: Layout) -> Rows[Any] | None:
        return self.session.stage("read", self.recent.rows, self.session.pool, windows, layout)

    def observe(self, current: Calibration) -> int | None:
        checked = [*self._newest(self._horizon), *self._stray]
        set_aside = {window: window in self.broken for window in checked}
        try:
            self.review = self.recent.count(current, self.session, set_aside)
        except InputError as error:
            if self.has_recipe(current):
                raise
            # It needs a model or a column that the job no longer has. That must not stop its replacement.
            self.review = {"notes": [f"New rows could not be counted against {current.version}. {error}"]}
        return drift_since(self.store, str(current.version))

    def controller_level(self, version: Calibration) -> float | None:
        return controller_level(self.store, version)

    def findings(self) -> Result:
        """Return what the operator must hear of the data: the recent windows that are broken, and notes."""
        lately = {*self._newest(self.job.warmup), *self._stray}
        reasons = {window: reason for window, reason in self.broken.items() if window in lately}
        broken, notes = describe_broken(reasons, self.rules.policy.windows)
        return {"broken": broken, "notes": [*self.recent.notes, *notes]}

    @property
    def _horizon(self) -> int:
        return self.rules.policy.horizon(self.job.confidence)

    @cached_property
    def _stray(self) -> set[int]:
        return stray_windows({window: rows for window, (rows, _) in self.recent.counts.items()})

    def _newest(self, count: int) -> list[int]:
        """Return the newest windows with rows, finished or not."""
        return sorted(self.recent.counts.keys() - self._stray)[-count:]

    def _signs(self, windows: list[int]) -> tuple[list[str], dict[int, Signs]]:
        """Return the outputs' names and each window's signs. Only windows that have changed are read."""
        key = key_of(self.recipe, self.job.window, self.model)
        noted = recall(self.store, "signs", key) or {"names": [], "windows": {}}
        digests = {window: key_of(window, self.recent.counts[window]) for window in windows}
        signs = {w: Signs(*noted["windows"][d]) for w, d in digests.items() if d in noted["windows"]}
        changed = [window for window in windows if window not in signs]
        if changed and tuple(noted["names"]) != self.layout.names:
            changed, signs = windows, {}
        rows = self.rows(range(changed[0], changed[-1] + 1), self.layout) if changed else None
        if rows is None:
            return noted["names"], signs
        signs |= signs_by_window(rows, self.layout, self.rules.policy.windows)
        kept = {digest: astuple(signs[window]) for window, digest in digests.items() if window in signs}
        remember(self.store, "signs", key, {"names": self.layout.names, "windows": kept})
        return list(self.layout.names), signs
