// Changes the current frame. Its image, contour and index are always replaced together.

import { showMessage } from "./dom.js";
import { clamp, findNearestValueIndex } from "./geometry.js";
import { clearCaches, loadFrame, loadRecording, refreshState } from "./recordings.js";
import { getDisplayName, isInTable, state, updateState, waitForEvent } from "./state.js";

const PREFETCH_FRAME_COUNT = 6; // enough steps to hide the latency of a video seek
let latestRequestId = 0;

/** Discards the frames that are loading, so that the current one stays. */
export function cancelNavigation() {
  latestRequestId++;
}

/**
 * Shows a row, unless a later navigation starts while it loads. It waits for a drag to end.
 * @param {Recording} recording
 * @param {number} rowIndex clamped to the recording's rows
 */
export async function showRow(recording, rowIndex) {
  const rowCount = recording.frameIndices.length;
  if (!rowCount) throw new Error(`No frame of ${getDisplayName(recording.key)} was traced.`);
  const requestId = ++latestRequestId;
  const frame = await loadFrame(recording, clamp(rowIndex, 0, rowCount - 1));
  while (state.dragPreview || state.stroke.length) await waitForEvent("change");
  if (requestId === latestRequestId) updateState({ currentFrame: frame, selectedLandmark: null });
}

/**
 * Shows the traced frame nearest to `frameIndex`.
 * @param {string} recordingKey
 * @param {number} frameIndex
 */
export async function showFrame(recordingKey, frameIndex) {
  const recording = await loadRecording(recordingKey);
  await showRow(recording, findNearestValueIndex(recording.frameIndices, frameIndex));
}

/** @param {number} rowOffset */
export async function stepFrames(rowOffset) {
  if (!state.currentFrame) return;
  const { recording, rowIndex } = state.currentFrame;
  await showRow(recording, rowIndex + rowOffset);
  prefetchFrames(recording, rowIndex + rowOffset, Math.sign(rowOffset));
}

/**
 * Loads the frames beyond `rowIndex` sequentially, because a video decodes fastest in order.
 * @param {Recording} recording
 * @param {number} rowIndex
 * @param {number} direction
 */
async function prefetchFrames(recording, rowIndex, direction) {
  for (let distance = 1; distance <= PREFETCH_FRAME_COUNT; distance++) {
    const nextRow = rowIndex + distance * direction;
    if (nextRow in recording.frameIndices) await loadFrame(recording, nextRow).catch(() => null);
  }
}

/** Clears the caches and reloads the current frame, or the first if its recording was removed. */
export async function reloadTable() {
  const { currentFrame: frame } = state;
  cancelNavigation();
  updateState({ currentFrame: null });
  await refreshState();
  clearCaches();
  if (frame && isInTable(frame.recording.key))
    return showFrame(frame.recording.key, frame.frameIndex);
  if (frame) showMessage("The table was traced again without the recording that was open.");
  await showFirstFrame("");
}

/** @param {string} preferredKey the recording to open; otherwise the first that has traced frames */
export async function showFirstFrame(preferredKey) {
  const recordings = state.summary.recordings.filter(({ frames: frameCount }) => frameCount);
  if (!recordings.length) throw new Error("No frame of this table was traced.");
  await showFrame((recordings.find(({ key }) => key === preferredKey) ?? recordings[0]).key, 0);
}
