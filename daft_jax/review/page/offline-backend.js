// The offline page's backend. Frames are embedded in the page, and corrections go to localStorage.

import {
  downloadCorrectionsFile,
  getFrameSource,
  hasScanMismatch,
  readCorrectionsFile,
} from "./corrections-file.js";
import { formatCount, getElement, setErrorBanner, setSaveStatus } from "./dom.js";
import { createOfflineStudy } from "./offline-study.js";
import { emitEvent, isActive } from "./state.js";
import { generateId, listStorageKeys, readStorage, writeStorage } from "./storage.js";

const CORRECTION_PREFIX = "edit:";

/** @param {string} id */
const readEmbeddedJson = (id) => JSON.parse(getElement(id).textContent);

/**
 * @param {string} name
 * @param {string} mimeType
 */
function readEmbeddedBlob(name, mimeType = "") {
  const chunks = document.querySelectorAll(`script[data-bytes="${name}"]`);
  return new Blob(
    Array.from(chunks, (chunk) => Uint8Array.fromBase64(JSON.parse(chunk.textContent))),
    { type: mimeType },
  );
}

/**
 * A correction in localStorage. `wasDownloaded` is true if a file has an earlier one of its frame.
 * @typedef {Correction & { wasDownloaded?: boolean }} LocalCorrection
 */

/**
 * Returns a string that is equal for corrections with the same verdict and geometry.
 * @param {Correction | undefined} correction
 */
function serializeOutcome(correction) {
  if (!isActive(correction)) return "";
  const { landmarks, unseen, contour, contour_unseen } = correction.shape ?? {};
  return JSON.stringify([correction.verdict, landmarks, unseen, contour, contour_unseen]);
}

/**
 * Returns the identifier by which a download is recorded. It changes when undo restores a correction.
 * @param {{ key: string, undo?: Correction["undo"] }} entry
 */
const getEntryKey = ({ key, undo }) => (undo ? `${key} ${undo.saved_ms}` : key);

/**
 * Merges an imported correction into a frame. If the two conflict, the later one takes effect.
 * @param {Correction | undefined} existing
 * @param {Correction} imported
 * @returns {Correction}
 */
function mergeCorrections(existing, imported) {
  if (!isActive(existing) || existing.key === imported.basis) return { ...imported, rival: null };
  const isLater = isActive(imported) && (imported.saved_ms ?? 0) >= (existing.saved_ms ?? 0);
  return isLater ? { ...imported, rival: existing } : { ...existing, rival: imported };
}

/** @returns {Backend} */
export function createOfflineBackend() {
  /** @type {OfflineContents} */
  const contents = readEmbeddedJson("contents");
  const { metadata, corrections: embeddedCorrections } = contents;
  const audio = readEmbeddedBlob("audio", "audio/wav");
  const audioUrl = URL.createObjectURL(audio);
  const study = createOfflineStudy(contents.study, metadata);
  const seriesId = readStorage("series", generateId());
  /**
   * The corrections that could not be written to localStorage, by frame index.
   * @type {Map<number, LocalCorrection>}
   */
  const unpersistedCorrections = new Map();
  /**
   * The keys in this tab's last download, in case localStorage is unavailable.
   * @type {string[]}
   */
  let lastDownloadedKeys = [];

  /** Returns the corrections made in this browser, except those that the table has superseded. */
  function getLocalCorrections() {
    /** @type {Map<number, LocalCorrection>} */
    const storedCorrections = new Map();
    for (const storageKey of listStorageKeys(CORRECTION_PREFIX)) {
      const correction = readStorage(storageKey, /** @type {Correction | null} */ (null));
      const frameIndex = Number(storageKey.slice(CORRECTION_PREFIX.length));
      if (correction) storedCorrections.set(frameIndex, correction);
    }
    const isSuperseded = (/** @type {[number, Correction]} */ [frameIndex, correction]) => {
      const embedded = embeddedCorrections[frameIndex];
      if (!embedded || embedded.key === correction.basis) return false;
      // An undo takes back this page's own corrections, but does not outdate anyone else's.
      const { saved_ms = 0 } = (embedded.author === seriesId && correction.undo) || correction;
      return (embedded.saved_ms ?? 0) > saved_ms;
    };
    const entries = [...storedCorrections, ...unpersistedCorrections];
    return new Map(entries.filter((entry) => !isSuperseded(entry)));
  }

  /**
   * Returns the corrections to display. Those drawn with another fan geometry are omitted here, but
   * are still downloaded, so that the app can transform them.
   */
  function getCurrentCorrections() {
    const localEntries = [...getLocalCorrections()].filter(
      ([, correction]) => !hasScanMismatch(correction.shape, metadata),
    );
    return { ...embeddedCorrections, ...Object.fromEntries(localEntries) };
  }

  const getDownloadedKeys = () =>
    new Set([...readStorage("downloaded", lastDownloadedKeys), ...lastDownloadedKeys]);

  /** Counts the corrections and study updates that are in neither the table nor a download. */
  function countUndownloaded() {
    const downloadedKeys = getDownloadedKeys();
    const newCorrections = [...getLocalCorrections()]
      .filter(([frameIndex, { key, undo }]) => undo || embeddedCorrections[frameIndex]?.key !== key)
      .map(([, correction]) => correction);
    const entries = [...newCorrections, ...study.listEntries()];
    return entries.filter((entry) => !downloadedKeys.has(getEntryKey(entry))).length;
  }

  function renderSaveStatus() {
    const undownloadedCount = countUndownloaded();
    setSaveStatus(
      undownloadedCount
        ? `${formatCount(undownloadedCount, "correction")} not downloaded`
        : "Nothing new to download",
      { isSaved: !undownloadedCount },
    );
    setErrorBanner(
      undownloadedCount && unpersistedCorrections.size
        ? "Cannot save: this browser's storage is full or disabled. Closing the page would lose the corrections."
        : "",
    );
  }

  /**
   * Returns the entry to store for a frame's new `correction`. If that returns the frame to its
   * embedded state, there is none, unless a withdrawal must cancel what a download has.
   * @param {Correction} correction
   * @param {Correction | undefined} embedded
   * @param {LocalCorrection | undefined} previous
   * @param {Set<string>} downloadedKeys
   * @returns {LocalCorrection | undefined}
   */
  function buildLocalCorrection(correction, embedded, previous, downloadedKeys) {
    const wasDownloaded =
      previous && (previous.wasDownloaded || downloadedKeys.has(getEntryKey(previous)));
    // The table never sees intermediate corrections, so the parent is always the embedded one.
    const basis = embedded?.key ?? "";
    const hasEmbeddedState =
      serializeOutcome(correction) === serializeOutcome(embedded) &&
      correction.rival?.key === embedded?.rival?.key;
    // Every file has all of this page's corrections, including those that were embedded since.
    if (!hasEmbeddedState || embedded?.author === seriesId) {
      const settles = Boolean(embedded?.rival && !correction.rival);
      const undo = downloadedKeys.has(correction.key) ? undefined : correction.undo;
      return { ...correction, settles, basis, undo, wasDownloaded };
    }
    if (!wasDownloaded) return undefined;
    const undo = { saved_ms: (correction.undo ?? correction).saved_ms ?? 0, withdraws: true };
    return { key: generateId(), verdict: "reverted", ...embedded, basis, undo, wasDownloaded };
  }

  /** @param {[frameIndex: number, Correction][]} entries */
  function storeCorrections(entries) {
    const previousCorrections = getLocalCorrections();
    const downloadedKeys = getDownloadedKeys();
    for (const [frameIndex, correction] of entries) {
      const [embedded, previous] = [
        embeddedCorrections[frameIndex],
        previousCorrections.get(frameIndex),
      ];
      const local = buildLocalCorrection(correction, embedded, previous, downloadedKeys);
      if (writeStorage(CORRECTION_PREFIX + frameIndex, local) || !local)
        unpersistedCorrections.delete(frameIndex);
      else unpersistedCorrections.set(frameIndex, local);
    }
    renderSaveStatus();
    emitEvent("stored");
  }

  /**
   * @param {StudyUpdate} update
   * @returns {RecordingStudyUpdate} the inverse of `update`
   */
  function applyStudyUpdate(update) {
    const inverseUpdate = study.applyUpdate(update, getDownloadedKeys());
    renderSaveStatus();
    return { recording: metadata.key, change: inverseUpdate };
  }

  async function downloadCorrections() {
    const corrections = getLocalCorrections();
    const studyEntries = study.listEntries();
    if (!corrections.size && !studyEntries.length)
      throw new Error("Nothing has been corrected on this page.");
    const frameCorrections = Array.from(
      corrections,
      ([frameIndex, { wasDownloaded: _, ...correction }]) => ({
        recording: metadata.key,
        frame: frameIndex,
        edit: correction,
        layer: "",
        source: getFrameSource(metadata, frameIndex),
      }),
    );
    const studyUpdates = studyEntries.map((entry) => entry.change);
    downloadCorrectionsFile(getFrameSource(metadata, 0), frameCorrections, seriesId, studyUpdates);
    lastDownloadedKeys = [...corrections.values(), ...studyEntries].map(getEntryKey);
    writeStorage("downloaded", lastDownloadedKeys);
    renderSaveStatus();
  }

  return {
    start() {
      writeStorage("series", seriesId);
      getElement("download-unsaved").addEventListener("click", downloadCorrections);
      addEventListener("storage", () => storeCorrections([]));
      addEventListener("beforeunload", (event) => countUndownloaded() && event.preventDefault());
      renderSaveStatus();
    },
    fetchSummary: async () => contents.summary,
    fetchMetadata: async () => metadata,
    fetchTimeline: () => readEmbeddedBlob("timeline").arrayBuffer(),
    fetchStudy: async () => study.getState(),
    fetchCorrections: async () => getCurrentCorrections(),

    async fetchImage(_, frameIndex) {
      const { png, ...tracing } = readEmbeddedJson(`frame-${frameIndex}`);
      return { ...tracing, image: await createImageBitmap(new Blob([Uint8Array.fromBase64(png)])) };
    },

    getAudioUrl: () => audioUrl,
    fetchAudioBytes: (_, start, end) => audio.slice(start, end).arrayBuffer(),

    async fetchQueue({ kind: queueType, tier = "", label = null }) {
      const corrections = getCurrentCorrections();
      if (queueType === "checked" || queueType === "clashes") {
        return Object.entries(corrections)
          .filter(([, correction]) =>
            queueType === "checked" ? isActive(correction) : correction.rival,
          )
          .map(([frameKey]) => [metadata.key, Number(frameKey)]);
      }
      const embeddedQueue = contents.queues.find(
        ([request]) =>
          request.kind === queueType && request.tier === tier && request.label === label,
      );
      const items = embeddedQueue?.[1] ?? [];
      return items.filter(([, frameIndex]) => !isActive(corrections[frameIndex]));
    },

    saveCorrections: (frameCorrections) =>
      storeCorrections(frameCorrections.map(({ frame, edit: correction }) => [frame, correction])),
    updateStudy: async ({ change: update }) => applyStudyUpdate(update),
    downloadCorrections,

    async importCorrections(file) {
      const { corrections, studyUpdates } = await readCorrectionsFile(file, contents);
      const currentCorrections = getCurrentCorrections();
      /** @type {CorrectionReplacement[]} */
      const replacements = [];
      for (const [frameIndex, correction] of corrections) {
        if (!document.getElementById(`frame-${frameIndex}`))
          throw new Error(`${file.name} corrects frame ${frameIndex}, which is not on this page.`);
        const before = /** @type {Correction | undefined} */ (currentCorrections[frameIndex]);
        if (serializeOutcome(before) === serializeOutcome(correction)) continue;
        const after = mergeCorrections(before, correction);
        replacements.push({ recording: metadata.key, frame: frameIndex, before, after });
      }
      storeCorrections(replacements.map(({ frame, after }) => [frame, after]));
      const existingUpdates = new Set(
        study.listEntries().map(({ change }) => JSON.stringify({ ...change, id: undefined })),
      );
      const newUpdates = studyUpdates.filter(
        (update) => !existingUpdates.has(JSON.stringify({ ...update, id: undefined })),
      );
      return { frames: replacements, undoings: newUpdates.map(applyStudyUpdate), notes: [] };
    },
  };
}
