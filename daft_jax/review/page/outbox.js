// The queue of unsent corrections. Each batch stays in localStorage until the server acknowledges it.

import { downloadCorrectionsFile } from "./corrections-file.js";
import { formatCount, getElement, setErrorBanner, setSaveStatus } from "./dom.js";
import { BadRequestError, postJson } from "./requests.js";
import { emitEvent, state } from "./state.js";
import { generateId, listStorageKeys, readStorage, writeStorage } from "./storage.js";

/**
 * The corrections of one user action.
 * @typedef {object} Batch
 * @property {string} storageKey sorts chronologically
 * @property {FrameCorrection[]} corrections
 * @property {string} [rejectionReason] set if the server rejected the batch, which is not retried
 */

/** @type {Batch[]} */
let pendingBatches = [];
let lastFlush = Promise.resolve();
let connectionError = "";
let removedBatchCount = 0;

export const listPendingCorrections = () => pendingBatches.flatMap((batch) => batch.corrections);

/** Returns a token that changes when a batch is added or removed, to detect stale responses. */
export const getOutboxVersion = () => `${removedBatchCount} ${pendingBatches.length}`;

/** @param {FrameCorrection[]} corrections */
export function enqueueCorrections(corrections) {
  const sequenceNumber = String(removedBatchCount + pendingBatches.length).padStart(9, "0");
  const storageKey = `outbox:${Date.now()}:${sequenceNumber}:${generateId()}`;
  writeStorage(storageKey, corrections);
  pendingBatches.push({ storageKey, corrections });
  renderSaveStatus();
  flushOutbox();
}

/** Posts the pending batches in order, and stops at the first connection error. */
export function flushOutbox() {
  lastFlush = lastFlush.then(async () => {
    for (const batch of pendingBatches.filter(({ rejectionReason }) => !rejectionReason)) {
      try {
        const { layer } = batch.corrections[0];
        await postJson("edits", batch.corrections, { hasTimeout: true, layer });
        removeBatch(batch);
        connectionError = "";
      } catch (error) {
        if (!(error instanceof BadRequestError)) return setConnectionError(error);
        batch.rejectionReason = error.message;
      }
      if (pendingBatches.every(({ rejectionReason }) => rejectionReason)) emitEvent("stored");
      renderSaveStatus();
    }
  });
  return lastFlush;
}

/** @param {Batch} batch */
function removeBatch(batch) {
  writeStorage(batch.storageKey, undefined);
  pendingBatches = pendingBatches.filter((pendingBatch) => pendingBatch !== batch);
  removedBatchCount++;
}

/** @param {unknown} error the failure of a request, or null after a successful one */
export function setConnectionError(error) {
  if (error || !pendingBatches.length)
    connectionError = error instanceof Error ? error.message : "";
  renderSaveStatus();
}

function renderSaveStatus() {
  const hasPending = pendingBatches.length > 0;
  const reason =
    connectionError || pendingBatches.find((batch) => batch.rejectionReason)?.rejectionReason;
  if (reason && hasPending) {
    const countText = formatCount(listPendingCorrections().length, "correction");
    setSaveStatus("Not saved", { isSaved: false });
    const retryText = connectionError ? ", to send when it can" : "";
    setErrorBanner(`Cannot save: ${reason}. This browser holds ${countText}${retryText}.`);
  } else if (reason) {
    setSaveStatus("Cannot save", { isSaved: false });
    setErrorBanner(`Cannot save: ${reason}. All corrections so far are on disk.`, {
      hasDownloadButton: false,
    });
  } else {
    const tableError = state.serverStatus?.tableProblem;
    const text = tableError
      ? `Corrections are saved, but the table's file is out of date: ${tableError}`
      : (state.serverStatus?.inputProblem ?? "");
    setSaveStatus(hasPending ? "Saving…" : "All saved", { isSaved: !hasPending });
    setErrorBanner(text, { hasDownloadButton: false });
  }
}

/** Downloads the pending corrections, one file per recording, and drops the rejected batches. */
function downloadPendingCorrections() {
  // Second raters' corrections are omitted, because importing them would put them in the main layer.
  const correctionsByRecording = Map.groupBy(
    listPendingCorrections().filter(({ layer }) => !layer),
    ({ recording }) => recording,
  );
  for (const corrections of correctionsByRecording.values())
    downloadCorrectionsFile(corrections[0].source, corrections, corrections[0].edit.author ?? "");
  for (const batch of pendingBatches.filter(({ rejectionReason }) => rejectionReason))
    removeBatch(batch);
  renderSaveStatus();
}

/** Restores the batches that earlier page loads could not send, and installs the listeners. */
export function initOutbox() {
  pendingBatches = listStorageKeys("outbox:")
    .map((storageKey) => ({
      storageKey,
      corrections: readStorage(storageKey, /** @type {FrameCorrection[]} */ ([])),
    }))
    .filter(({ corrections }) => corrections.length);
  getElement("download-unsaved").addEventListener("click", downloadPendingCorrections);
  addEventListener("storage", ({ key, newValue }) => {
    const batchSentByOtherTab = pendingBatches.find(
      ({ storageKey }) => key?.endsWith(storageKey) && newValue === null,
    );
    if (batchSentByOtherTab) removeBatch(batchSentByOtherTab);
    renderSaveStatus();
  });
  addEventListener("beforeunload", (event) => pendingBatches.length && event.preventDefault());
  renderSaveStatus();
}
