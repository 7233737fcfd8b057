// Loads recordings and frames from the backend, through LRU caches.

import { showMessage } from "./dom.js";
import { createOfflineBackend } from "./offline-backend.js";
import { serverBackend } from "./server-backend.js";
import { emitEvent, isOffline, state, updateState } from "./state.js";

const MAX_CACHED_RECORDINGS = 40;
const MAX_CACHED_IMAGES = 80;
const REFRESH_DEBOUNCE_MS = 100;

export const backend = isOffline ? createOfflineBackend() : serverBackend;

/** @type {Map<string, Promise<Recording>>} */
const recordingCache = new Map();
/** @type {Map<string, Promise<TracedImage>>} */
const imageCache = new Map();

/**
 * Looks up `key` in an LRU cache, and calls `fetchValue` on a miss. Rejected promises are evicted.
 * @template T
 * @param {Map<string, Promise<T>>} cache
 * @param {number} maxSize
 * @param {string} key
 * @param {() => Promise<T>} fetchValue
 */
function getOrFetch(cache, maxSize, key, fetchValue) {
  const promise = cache.get(key) ?? fetchValue();
  promise.catch(() => cache.delete(key));
  cache.delete(key);
  cache.set(key, promise);
  if (cache.size > maxSize) cache.delete([...cache.keys()][0]);
  return promise;
}

/** @param {string} recordingKey */
async function fetchCorrectionMap(recordingKey) {
  const entries = Object.entries(await backend.fetchCorrections(recordingKey));
  return new Map(entries.map(([frameKey, correction]) => [Number(frameKey), correction]));
}

/**
 * @param {string} recordingKey
 * @returns {Promise<Recording>}
 */
async function fetchRecording(recordingKey) {
  const [metadata, timelineBuffer, study, corrections] = await Promise.all([
    backend.fetchMetadata(recordingKey),
    backend.fetchTimeline(recordingKey),
    backend.fetchStudy(recordingKey),
    fetchCorrectionMap(recordingKey),
  ]);
  // The timeline is three concatenated columns of equal length.
  const timeline = new Float64Array(timelineBuffer);
  const rowCount = timeline.length / 3;
  const [frameIndices, times, confidence] = [0, 1, 2].map((column) =>
    timeline.subarray(column * rowCount, (column + 1) * rowCount),
  );
  return { ...metadata, frameIndices, times, confidence, study, corrections };
}

/** @param {string} key */
export const loadRecording = (key) =>
  getOrFetch(recordingCache, MAX_CACHED_RECORDINGS, key, () => fetchRecording(key));

/**
 * @param {Recording} recording
 * @param {number} rowIndex
 * @returns {Promise<LoadedFrame>}
 */
export async function loadFrame(recording, rowIndex) {
  const frameIndex = recording.frameIndices[rowIndex];
  const cacheKey = `${recording.key} ${frameIndex}`;
  const tracedImage = await getOrFetch(imageCache, MAX_CACHED_IMAGES, cacheKey, () =>
    backend.fetchImage(recording.key, frameIndex),
  );
  return { ...tracedImage, recording, rowIndex, frameIndex };
}

/**
 * Updates the page's copies of a recording optimistically, before the backend acknowledges.
 * @param {Recording} recording
 * @param {number} frameIndex
 * @param {Correction} correction
 */
export function cacheCorrection(recording, frameIndex, correction) {
  recording.corrections.set(frameIndex, correction);
  const currentRecording = state.currentFrame?.recording;
  if (currentRecording?.key === recording.key)
    currentRecording.corrections.set(frameIndex, correction);
}

export function clearCaches() {
  recordingCache.clear();
  imageCache.clear();
}

/** Fetches the table's summary, and the current recording's corrections and markings. */
export async function refreshState() {
  const summary = await backend.fetchSummary();
  const recording = state.currentFrame?.recording;
  recordingCache.clear();
  if (recording && summary.recordings.some(({ key }) => key === recording.key)) {
    recordingCache.set(recording.key, Promise.resolve(recording));
    recording.study = await backend.fetchStudy(recording.key);
    const corrections = await fetchCorrectionMap(recording.key);
    // Deferred during a drag, so that a concurrent correction becomes a conflict, not its parent.
    if (state.isPointerDown) return scheduleRefresh();
    recording.corrections = corrections;
  }
  updateState({ summary });
  emitEvent("summary");
}

let refreshTimer = 0;

export function scheduleRefresh() {
  clearTimeout(refreshTimer);
  refreshTimer = setTimeout(() => refreshState().catch(showMessage), REFRESH_DEBOUNCE_MS);
}
