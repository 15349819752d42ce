"""A model's versions: each is written once, and an append-only log says which one is current."""

import os
import re
from collections.abc import Callable, Collection, Mapping
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from typing import Any

from otcp_dist.arrays import Array
from otcp_dist.errors import InputError, OtcpError
from otcp_dist.files import absolute, list_names, open_location, reaching
from otcp_dist.store import archive, codec
from otcp_dist.store.journal import Entry, Journal, damaged
from otcp_dist.store.promotions import Promotions, VersionInfo

_MODEL = re.compile(r"[A-Za-z0-9_][A-Za-z0-9._-]{0,99}")
_ABANDONED_AFTER = timedelta(days=1)


@dataclass(frozen=True)
class Stored:
    version: str
    arrays: dict[str, Array]
    attributes: dict[str, Any]
    format: int


def version_name(version: str | int) -> str:
    """Return the one spelling of a version.

    >>> version_name(3), version_name("3"), version_name("v3")
    ('v3', 'v3', 'v3')
    """
    if not (match := re.fullmatch(r"[vV]?([0-9]{1,9})", str(version))):
        raise InputError(f"{str(version)!r} is not a version. Give a number or a name such as v3.")
    return f"v{int(match[1])}"


class Store:
    """One model in a store. Nothing is created until something is published."""

    def __init__(self, url: str | os.PathLike[str], name: str = "default") -> None:
        if not _MODEL.fullmatch(name):
            raise InputError(
                f"{name!r} cannot name a model. Use up to 100 letters, digits, dots, dashes and underscores, "
                "and do not start with a dot or a dash."
            )
        self.url, self.name = absolute(url), name
        self._log = Journal(self.location("log"), ("event", "versions", "current", "reason", "time"))
        # Entry n reserves version n + 1, so no number is used twice, even after a crash or a pruning.
        self._claims = Journal(self.location("claims"), ("time",))

    def location(self, *parts: str) -> str:
        """Return the address of something inside this model's folder."""
        return "/".join([self.url.rstrip("/"), self.name, *parts])

    def publish(
        self, arrays: Mapping[str, Array], attributes: Mapping[str, Any], promote: bool = True
    ) -> str:
        """Store a new version and return its name. One log entry, written last, makes it known."""
        files = archive.encode(arrays, attributes)
        index, _ = self._claims.append(lambda _: {"time": _now()})
        version = version_name(index + 1)
        try:
            archive.write(self.location("versions", version), files)
        except OtcpError:
            with suppress(OtcpError):  # On a full disk, give the space back.
                archive.delete(self.location("versions", version))
            raise

        def entry(index: int) -> Entry:
            current = version if promote else self._current_before(index)
            return _entry("publish", [version], current) | {"facts": attributes.get("facts", {})}

        self._log.append(entry)
        return version

    def read(self, version: str | int | None = None) -> Stored:
        """Return a version, by default the current one, after checking every byte of it."""
        name = self.require_current() if version is None else version_name(version)
        url = self.location("versions", name)
        if (files := archive.read(url)) is None:
            self._find(self._promotions(), name)
            raise damaged(url + archive.MANIFEST, "is missing")
        arrays, attributes = archive.decode(files)
        number = attributes.pop("format")
        return Stored(name, arrays, attributes, number)

    def current(self) -> str | None:
        """Return the current version, or None if there is none yet."""
        return self._current_before(len(self._log))

    def exists(self) -> bool:
        return bool(len(self._log))

    def require_current(self) -> str:
        if (current := self.current()) is None:
            self._promotions()
            raise InputError(f"{self.location()} has no current version. Choose one with `otcp promote`.")
        return current

    def versions(self) -> list[VersionInfo]:
        """Return the versions, oldest first."""
        return self._promotions().kept()

    def promote(self, version: str | int, reason: str = "", replacing: str | None = None) -> None:
        """Make a version current, if it is whole and `replacing`, where given, is still current."""
        name = self.read(version).version

        def decide(promotions: Promotions) -> Entry:
            self._find(promotions, name)
            if replacing is not None and promotions.current != replacing:
                raise OtcpError(
                    f"{promotions.current} replaced {replacing} while {name} was at the gate. Try again."
                )
            return _entry("promote", [name], name, reason)

        self._decide(decide)

    def rollback(self, reason: str = "") -> str:
        """Return to the version that was current before this one, and return its name."""

        def decide(promotions: Promotions) -> Entry:
            if len(promotions.promoted) < 2:
                raise InputError(
                    f"{self.location()} has no earlier version to go back to. See `otcp versions`."
                )
            return _entry(
                "rollback", promotions.promoted[-1:], self.read(promotions.promoted[-2]).version, reason
            )

        return str(self._decide(decide)["current"])

    def refuse(self, version: str | int, reason: str) -> None:
        """Record why a candidate was not promoted. It stays in the store."""
        name = version_name(version)

        def decide(promotions: Promotions) -> Entry:
            if self._find(promotions, name).status == "current":
                raise InputError(f"{name} is current, so it cannot be refused. Use `otcp rollback`.")
            return _entry("refuse", [name], promotions.current, reason)

        self._decide(decide)

    def prunable(self, keep: int, spare: Collection[str] = ()) -> list[str]:
        """Return the versions that `prune` would delete."""
        return _prunable(self._promotions(), keep, spare)

    def prune(self, keep: int, spare: Collection[str] = ()) -> list[str]:
        """Delete all but the newest `keep`, the current version, the one before it, and those in `spare`."""
        pruned: list[str] = []
        if self.prunable(keep, spare):
            # The log comes first, so that nobody can promote a version whose files are going.
            entry = self._decide(
                lambda promotions: _entry("prune", _prunable(promotions, keep, spare), promotions.current)
            )
            pruned = entry["versions"]
        self._sweep()
        return pruned

    def _sweep(self) -> None:
        """Delete the files of pruned versions, and of publications that died long ago."""
        fs, path = open_location(self.location("versions"))
        with reaching(self.url):
            on_disk = {name.removesuffix(archive.MANIFEST) for name in list_names(fs, path)}
        known = self._promotions().versions
        for name in sorted(name for name in on_disk if re.fullmatch(r"v[1-9][0-9]*", name)):
            if known[name].status == "pruned" if name in known else self._is_abandoned(name):
                archive.delete(self.location("versions", name))

    def _is_abandoned(self, version: str) -> bool:
        index = int(version[1:]) - 1
        claim = codec.decode(self._claims.read([index])[0], "claim", self._claims.location(index))
        return datetime.now(UTC) - datetime.fromisoformat(claim["time"]) > _ABANDONED_AFTER

    def _decide(self, decide: Callable[[Promotions], Entry]) -> Entry:
        """Log a decision, taking it again if the log has grown meanwhile."""
        return self._log.append(lambda index: decide(self._promotions(index)))[1]

    def _current_before(self, index: int) -> str | None:
        current = self._log.read([index - 1])[0]["current"] if index else None
        if current is not None and not re.fullmatch(r"v[0-9]+", str(current)):
            raise damaged(self._log.location(index - 1), "has been altered")
        return current

    def _promotions(self, length: int | None = None) -> Promotions:
        if not (entries := self._log.entries() if length is None else self._log.read(range(length))):
            raise self._nothing_here()
        entries = [
            codec.decode(entry, "log_entry", self._log.location(at)) for at, entry in enumerate(entries)
        ]
        try:
            return Promotions.replay(entries)
        except (KeyError, TypeError):
            raise damaged(self._log.url, "has an entry that has been altered") from None

    def _find(self, promotions: Promotions, version: str) -> VersionInfo:
        info = promotions.versions.get(version)
        if info is None or info.status == "pruned":
            fate = "does not exist" if info is None else "has been pruned"
            raise InputError(f"{self.location()}: version {version} {fate}. See `otcp versions`.")
        return info

    def _nothing_here(self) -> InputError:
        fs, path = open_location(self.url)
        with reaching(self.url):
            models = [
                name for name in list_names(fs, path)[:100] if "claims" in list_names(fs, f"{path}/{name}")
            ]
        if self.name in models:
            return InputError(f"{self._log.url} is missing or empty. Restore it, or run `otcp calibrate`.")
        if models:
            return InputError(
                f"{self.url} has no model {self.name!r}. Pass --name: {', '.join(models[:10])}."
            )
        return InputError(f"There is no store at {self.url}. Check --store, or run `otcp calibrate` first.")


def _prunable(promotions: Promotions, keep: int, spare: Collection[str]) -> list[str]:
    names = [info.version for info in promotions.kept()]
    return [
        name for name in names[: max(0, len(names) - keep)] if name not in {*spare, *promotions.promoted[-2:]}
    ]


def _entry(event: str, versions: list[str], current: str | None, reason: str = "") -> Entry:
    return {"event": event, "versions": versions, "current": current, "reason": reason, "time": _now()}


def _now() -> str:
    return datetime.now(UTC).isoformat(timespec="seconds")
