// Stores the markings and exclusions made on an offline page, for export in its corrections file.

import { updateOfflineCalibration } from "./calibration.js";
import { generateId, listStorageKeys, readStorage, writeStorage } from "./storage.js";

/**
 * A study update in localStorage. `basis` is the JSON of the embedded value that it overrides.
 * `wasDownloaded` is true if a file has an earlier update of the same target.
 * @typedef {{ key: string, basis: string, change: StudyUpdate, wasDownloaded?: boolean }} StudyEntry
 */

const LEVELS_BY_PRECEDENCE = ["recording", "block", "speaker", "table"];

/**
 * Returns a key that identifies the update's target, so that a later update replaces an earlier one.
 * @param {StudyUpdate} update
 */
const getStorageKey = (update) =>
  update.type === "marking"
    ? `study:${update.kind}:${update.level}`
    : `study:${update.tier}:${update.interval}`;

/**
 * @param {StudyState} embeddedStudy the table's state when the page was written
 * @param {RecordingMetadata} metadata
 */
export function createOfflineStudy(embeddedStudy, metadata) {
  /** @param {StudyUpdate} update */
  const serializeEmbeddedValue = (update) =>
    JSON.stringify(
      (update.type === "marking"
        ? embeddedStudy.markings[update.kind]
        : findToken(embeddedStudy, update)?.excluded) ?? null,
    );

  /** Returns the stored entries, except those that the table has since imported or superseded. */
  function listEntries() {
    const entries = listStorageKeys("study:").flatMap(
      (storageKey) => readStorage(storageKey, /** @type {StudyEntry | null} */ (null)) ?? [],
    );
    return entries.filter((entry) => entry.basis === serializeEmbeddedValue(entry.change));
  }

  /**
   * Returns true if `update` removes a marking or an exclusion that the table does not have.
   * @param {StudyUpdate} update
   */
  const restoresEmbeddedValue = (update) =>
    update.type === "marking"
      ? !update.points && embeddedStudy.markings[update.kind]?.level !== update.level
      : !(update.reason || findToken(embeddedStudy, update)?.excluded) &&
        !embeddedStudy.unsettled.length;

  /**
   * Stores `update`. A withdrawal is stored only if it must cancel what a download has.
   * @param {StudyUpdate} update
   * @param {Set<string>} downloadedKeys
   * @returns {StudyUpdate} the inverse of `update`
   */
  function applyUpdate(update, downloadedKeys) {
    if (update.type === "exclusion" && update.reason?.trim() === "")
      throw new Error("An exclusion needs a reason.");
    const storageKey = getStorageKey(update);
    const previous = listEntries().find((entry) => getStorageKey(entry.change) === storageKey);
    const wasDownloaded = previous && (previous.wasDownloaded || downloadedKeys.has(previous.key));
    const id = previous?.change.id ?? update.id ?? generateId();
    const isWithdrawn = update.isWithdrawn || restoresEmbeddedValue(update) || undefined;
    const change = { ...update, id, isWithdrawn };
    const entry = {
      key: generateId(),
      basis: serializeEmbeddedValue(update),
      change,
      wasDownloaded,
    };
    if (!writeStorage(storageKey, isWithdrawn && !wasDownloaded ? undefined : entry))
      throw new Error("Cannot save: this browser's storage is full or disabled.");
    return previous?.change ?? { ...change, isWithdrawn: true };
  }

  /** Returns a copy of `embeddedStudy` with the stored updates applied. */
  function getState() {
    const study = structuredClone(embeddedStudy);
    const updates = listEntries().flatMap(({ change }) => (change.isWithdrawn ? [] : change));
    for (const update of updates.filter((update) => update.type === "exclusion")) {
      const token = findToken(study, update);
      if (token && !token.excluded) settleExclusion(study, update);
      if (token) token.excluded = update.reason;
    }
    // Removals go first, so that a removed marking does not mask one at a broader level.
    const markingUpdates = updates
      .filter((update) => update.type === "marking")
      .toSorted((a, b) => Number(!b.points) - Number(!a.points));
    for (const update of markingUpdates) applyMarkingUpdate(study, update, metadata.key);
    return study;
  }

  return { listEntries, applyUpdate, getState };
}

/**
 * @param {StudyState} study
 * @param {ExclusionUpdate} update
 */
const findToken = (study, { tier, interval }) =>
  study.tokens.find((token) => token.tier === tier && String(token.interval) === String(interval));

/**
 * Removes one unsettled exclusion that may refer to the update's token, as the table will.
 * @param {StudyState} study
 * @param {ExclusionUpdate} update
 */
function settleExclusion(study, { tier, interval }) {
  const settled = study.unsettled.find(
    (entry) =>
      !entry.tier ||
      (entry.tier === tier && entry.candidates.map(String).includes(String(interval))),
  );
  study.unsettled = study.unsettled.filter((entry) => entry !== settled);
}

/**
 * Applies `update` to `study` in place. Of two markings, the narrower overrides the broader.
 * @param {StudyState} study
 * @param {MarkingUpdate} update
 * @param {string} recording the key of the page's recording
 */
function applyMarkingUpdate(study, { kind, level, points }, recording) {
  const existing = study.markings[kind];
  const isGroup = level === "block" || level === "speaker";
  const scopeType = isGroup && study.hasDirectoryScope ? "directory" : level;
  study.overrides = study.overrides.filter(
    (entry) => entry.kind !== kind || entry.recording !== recording,
  );
  const rank = LEVELS_BY_PRECEDENCE.indexOf(level);
  if (points && existing && existing.level !== level) {
    const scopes = [
      { level: existing.level, scopeType: study.scopeTypes[kind] ?? existing.level },
      { level, scopeType },
    ];
    const isOverridden = LEVELS_BY_PRECEDENCE.indexOf(existing.level) < rank;
    const [narrower, broader] = isOverridden ? scopes : scopes.toReversed();
    study.overrides.push({ kind, ...narrower, overriddenScopeType: broader.scopeType, recording });
    if (isOverridden) return;
  }
  if (points) study.markings[kind] = { level, points };
  else if (existing?.level === level) delete study.markings[kind];
  else return;
  study.scopeTypes[kind] = scopeType;
  updateOfflineCalibration(study, kind, points);
}
