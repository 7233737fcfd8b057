"""The tokens that a table's stored exclusions apply to, in its current tiers."""

import collections
from collections.abc import Sequence
from typing import NamedTuple

from daft_jax.results.exclusion_matching import TierMatcher
from daft_jax.results.image_exclusions import IMAGE_TIER, locate_image
from daft_jax.results.markings_file import Exclusion
from daft_jax.results.record import RecordingResult
from daft_jax.results.recording_keys import RecordingKeys
from input_pipeline.annotations.textgrid import Interval

MIN_SHARED_LABELS = 0.8  # the fraction of the neighbours' labels that a renamed tier has
FULL_RECORDING_INTERVAL = Interval(0, 0, "")  # stands for the token of a recording without tiers


class LocatedExclusion(NamedTuple):
    """An exclusion, with the tokens that it now refers to.

    Attributes:
        exclusion: The stored exclusion.
        tier: The current name of its tier, or "" if it covers the whole recording.
        intervals: If it is settled, its token's interval, or none if the table lacks that token.
            Otherwise, the candidates among which the user must choose.
        uncertainty: Why it is unsettled, or "" if it is settled.
    """

    exclusion: Exclusion
    tier: str
    intervals: list[Interval]
    uncertainty: str = ""

    def refers_to(self, tier: str, interval: Interval) -> bool:
        return bool(self.intervals) and (
            not self.tier or (tier == self.tier and interval in self.intervals)
        )


class RecordingExclusions:
    """The located exclusions of one recording."""

    def __init__(self, located: list[LocatedExclusion]) -> None:
        self.located = located
        self.unsettled = [entry for entry in located if entry.uncertainty]
        self._reasons = {
            (entry.tier, interval if entry.tier else None): entry.exclusion.reason
            for entry in reversed(located)
            if not entry.uncertainty
            for interval in entry.intervals
        }

    def get_reason(self, tier: str, interval: Interval) -> str | None:
        return self._reasons.get((tier, interval)) or self._reasons.get(("", None))

    def get_image_reasons(self) -> dict[int, str]:
        """Return the reason for each frame index that has an exclusion of its own."""
        return {
            int(interval.start): reason
            for (tier, interval), reason in self._reasons.items()
            if tier == IMAGE_TIER and interval
        }

    def list_replaced(self, tier: str, interval: Interval, reason: str | None) -> list[Exclusion]:
        """Return the exclusions that are obsolete once a token is excluded or included.

        A decision about a token that was not excluded settles one exclusion that may refer to it.
        """
        entries = [entry for entry in self.located if entry.refers_to(tier, interval)]
        settled = [entry for entry in entries if not entry.uncertainty]
        if not settled:
            entries.sort(
                key=lambda entry: (entry.exclusion.reason != reason, entry.intervals[0] != interval)
            )
            return [entry.exclusion for entry in entries[:1]]
        # An exclusion of the whole recording still applies to the other tokens.
        return [entry.exclusion for entry in settled if not reason or entry.tier == tier]


class ExclusionIndex:
    """Locates `exclusions` in the recordings that `keys` indexes, on demand."""

    def __init__(self, exclusions: Sequence[Exclusion], keys: RecordingKeys) -> None:
        self._keys = keys
        self._by_key = collections.defaultdict[str, list[Exclusion]](list)
        self._orphans_by_name = collections.defaultdict[str, list[Exclusion]](list)
        self._orphan_images: list[Exclusion] = []
        self._cache: dict[str, RecordingExclusions] = {}
        for exclusion in exclusions:
            if exclusion.recording in keys.results_by_key:
                self._by_key[exclusion.recording].append(exclusion)
            elif exclusion.image_fingerprint:  # any new image changes its directory's key
                self._orphan_images.append(exclusion)
            else:
                self._orphans_by_name[exclusion.recording_name].append(exclusion)

    def locate_exclusions(self, result: RecordingResult) -> RecordingExclusions:
        if (stem := result.file_stem) not in self._cache:
            matchers = build_tier_matchers(result)

            def locate_token(exclusion: Exclusion) -> LocatedExclusion:
                if exclusion.tier != IMAGE_TIER:
                    return locate_exclusion(exclusion, matchers)
                intervals, is_certain = locate_image(exclusion, result)
                uncertainty = "" if is_certain else "the image has been replaced or copied"
                return LocatedExclusion(exclusion, IMAGE_TIER, intervals, uncertainty)

            located = [
                locate_token(exclusion)
                for key in self._keys.keys_by_stem[stem]
                for exclusion in self._by_key.get(key, ())
            ]
            name = self._keys.names_by_stem[stem]
            located += [
                locate_token(exclusion)
                for exclusion in (self._orphan_images if result.images else ())
                if exclusion.recording_name == name
                or exclusion.image_fingerprint in result.fingerprints
            ]
            # A file with new content may be a conversion of the old one, or a better take.
            for exclusion in self._orphans_by_name.get(name, ()):
                if (entry := locate_token(exclusion)).intervals:
                    located.append(entry._replace(uncertainty="the file has been replaced"))
            self._cache[stem] = RecordingExclusions(located)
        return self._cache[stem]


def build_tier_matchers(result: RecordingResult) -> dict[str, TierMatcher]:
    return {tier: TierMatcher(intervals) for tier, intervals in result.tiers.items()}


def locate_exclusion(exclusion: Exclusion, matchers: dict[str, TierMatcher]) -> LocatedExclusion:
    if not exclusion.tier:
        return LocatedExclusion(exclusion, "", [FULL_RECORDING_INTERVAL])
    if exclusion.tier == IMAGE_TIER:  # an update, which names the image as it is now
        return LocatedExclusion(exclusion, IMAGE_TIER, [exclusion.interval])
    if (tier := find_tier(exclusion, matchers)) is None:
        return LocatedExclusion(exclusion, exclusion.tier, [])
    match = matchers[tier].locate_token(exclusion.interval, exclusion.context)
    uncertainty = "" if match.is_certain else "its tier has been edited"
    return LocatedExclusion(exclusion, tier, match.intervals, uncertainty)


def find_tier(exclusion: Exclusion, matchers: dict[str, TierMatcher]) -> str | None:
    """Return the current name of an exclusion's tier, or None if that tier was not traced.

    A renamed tier is recognised by having the token's label and most of its neighbours' labels.
    """
    if exclusion.tier in matchers:
        return exclusion.tier
    for tier in matchers:
        if tier.casefold() == exclusion.tier.casefold():
            return tier
    context = exclusion.context
    if not (neighbours := [*context.before, *context.after] if context else []):
        return next(
            (tier for tier in matchers if exclusion.interval in matchers[tier].intervals), None
        )
    for tier, matcher in matchers.items():
        labels = {interval.label for interval in matcher.intervals}
        shared_count = sum(neighbour.label in labels for neighbour in neighbours)
        if exclusion.interval.label in labels and shared_count >= MIN_SHARED_LABELS * len(
            neighbours
        ):
            return tier
    return None


def describe_token(tier: str, interval: Interval) -> str:
    start, _, label = interval
    if tier == IMAGE_TIER:
        return f"the image '{label}'" if label else f"frame {start:g}"
    return f"'{label}' at {start:.3f} s" if tier else "the whole recording"


def describe_exclusion(exclusion: Exclusion) -> str:
    return describe_token(exclusion.tier, exclusion.interval)


def format_settling_request(entry: LocatedExclusion, result: RecordingResult, name: str) -> str:
    """Return a message that names an unsettled exclusion, and says how to settle it."""
    exclusion, intervals = entry.exclusion, result.tiers.get(entry.tier, [])

    def get_index(interval: Interval) -> int:
        return int(interval.start) if entry.tier == IMAGE_TIER else intervals.index(interval)

    candidates = {
        f"{name}:{get_index(interval)}": f" ({describe_token(entry.tier, interval)})"
        for interval in (entry.intervals if entry.tier else [])
    } or {name if result.has_untimed_frames else f"{name}:0": ""}
    is_first_tier = entry.tier in ("", IMAGE_TIER, next(iter(result.tiers), ""))
    command = "daft-jax mark TABLE" + ("" if is_first_tier else f" `tier` {entry.tier}")
    return (
        f"{result.source}: the exclusion of {describe_exclusion(exclusion)} ({exclusion.reason}) "
        f"is unsettled, because {entry.uncertainty}. Its token may now be "
        f"{' or '.join(map(''.join, candidates.items()))}. Name the token with "
        f"{command} `exclude` TOKEN `reason` TEXT, or cancel the exclusion with "
        f"{command} `include` {next(iter(candidates))}"
    )
