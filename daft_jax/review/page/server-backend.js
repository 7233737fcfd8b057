// The app's backend. It fetches frames from the server on demand, and posts corrections to it.

import { downloadJson } from "./dom.js";
import {
  enqueueCorrections,
  flushOutbox,
  getOutboxVersion,
  initOutbox,
  listPendingCorrections,
  setConnectionError,
} from "./outbox.js";
import { getJson, postJson, sendRequest } from "./requests.js";
import { emitEvent, state } from "./state.js";

const POLL_INTERVAL_MS = 1000;

/** Retries the outbox and detects writes by other tabs and commands, for the life of the page. */
async function pollStatus() {
  try {
    await flushOutbox();
    const previousStatus = state.serverStatus;
    /** @type {ServerStatus} */
    const status = await getJson("status");
    state.serverStatus = status;
    setConnectionError(null);
    if (previousStatus && previousStatus.version !== status.version) emitEvent("retraced");
    else if (previousStatus?.revision !== status.revision) emitEvent("stored");
    emitEvent("status");
  } catch (error) {
    setConnectionError(error);
  }
  setTimeout(pollStatus, POLL_INTERVAL_MS);
}

/** @type {Backend} */
export const serverBackend = {
  start() {
    initOutbox();
    pollStatus();
  },
  fetchSummary: () => getJson("summary"),
  fetchMetadata: (key) => getJson(`recordings/${key}/facts`),
  fetchTimeline: async (key) => (await sendRequest(`recordings/${key}/timeline`)).arrayBuffer(),
  fetchStudy: (key) => getJson(`recordings/${key}/study`),

  async fetchCorrections(key) {
    const outboxVersion = getOutboxVersion();
    /** @type {Record<string, Correction>} */
    const corrections = await getJson(`recordings/${key}/edits`);
    if (getOutboxVersion() !== outboxVersion) return this.fetchCorrections(key);
    for (const { recording, frame, layer, edit: correction } of listPendingCorrections()) {
      if (recording === key && layer === state.layer) corrections[frame] = correction;
    }
    return corrections;
  },

  async fetchImage(key, frameIndex) {
    const response = await sendRequest(`recordings/${key}/frames/${frameIndex}`);
    const image = await createImageBitmap(await response.blob());
    return { ...JSON.parse(response.headers.get("X-Tracing") ?? ""), image, topLeft: [0, 0] };
  },

  getAudioUrl: (key) => `api/recordings/${key}/sound`,

  async fetchAudioBytes(key, start, end) {
    const headers = { Range: `bytes=${start}-${end - 1}` };
    const response = await sendRequest(`recordings/${key}/sound`, { headers });
    return response.status === 206 ? response.arrayBuffer() : new ArrayBuffer(0);
  },

  async fetchQueue(request) {
    await flushOutbox();
    return postJson("queue", { ...request, layer: state.layer });
  },

  saveCorrections: enqueueCorrections,
  updateStudy: ({ recording, change: update }) => postJson(`recordings/${recording}/study`, update),

  async downloadCorrections(key) {
    if (state.layer) throw new Error("A second rater's corrections cannot be downloaded.");
    await flushOutbox();
    const name = state.summary.recordings.find((recording) => recording.key === key)?.name;
    downloadJson(`${name}.corrections.json`, await getJson(`recordings/${key}/corrections`));
  },

  async importCorrections(file) {
    await flushOutbox();
    return postJson("corrections", {
      name: file.name,
      content: await file.text(),
      modified_ms: file.lastModified,
    });
  },
};
