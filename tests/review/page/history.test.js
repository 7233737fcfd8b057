import assert from "node:assert/strict";
import { beforeEach, describe, it } from "node:test";
import { createAnnotation, createLine, forEachSeed, installBrowserGlobals } from "./helpers.js";

installBrowserGlobals();
const { isActive, state } = await import("../../../daft_jax/review/page/state.js");
const { backend, clearCaches, loadRecording } = await import(
  "../../../daft_jax/review/page/recordings.js"
);

const FRAME_INDICES = [0, 1, 2];
let pageLoadCount = 0;
let history;
let recording;
/** Every FrameCorrection that the backend has received, in order. */
let savedCorrections;
/** The backend's one exclusion reason. */
let exclusionReason;

/** Imports a new instance of history.js, which shares only localStorage with earlier ones. */
async function reloadPage() {
  history = await import(`../../../daft_jax/review/page/history.js?load=${pageLoadCount++}`);
}

async function resetPage() {
  savedCorrections = [];
  exclusionReason = null;
  Object.assign(backend, {
    fetchSummary: async () => state.summary,
    fetchMetadata: async (key) => ({ key, fingerprints: ["f"], images: [], scan: null }),
    fetchTimeline: async () => Float64Array.of(...FRAME_INDICES, 0, 1, 2, 1, 1, 1).buffer,
    fetchStudy: async () => ({}),
    fetchCorrections: async () =>
      Object.fromEntries(savedCorrections.map(({ frame, edit }) => [frame, edit])),
    fetchImage: async () => ({}),
    saveCorrections: (corrections) => savedCorrections.push(...corrections),
    async updateStudy({ recording, change }) {
      const inverse = { recording, change: { ...change, reason: exclusionReason } };
      exclusionReason = change.reason;
      return inverse;
    },
  });
  localStorage.clear();
  clearCaches();
  recording = await loadRecording("talk");
  Object.assign(state, { layer: "", currentFrame: { recording, rowIndex: 0, frameIndex: 0 } });
  state.summary.recordings = [{ key: "talk" }];
  await reloadPage();
}

const createDraft = (y) => ({ verdict: "corrected", shape: createAnnotation(createLine(y)) });
const createExclusion = (reason) => ({ type: "exclusion", tier: "", interval: [0, 1, ""], reason });
const getLatestCorrection = (frameIndex) =>
  savedCorrections.findLast(({ frame }) => frame === frameIndex)?.edit;

/** Corrects each of `frameIndices` to a horizontal line at `y`, as one action. */
const correctFrames = (y, frameIndices = [0]) =>
  history.commitCorrections(frameIndices.map((index) => [recording, index, createDraft(y)]));

/** Stores a correction as if another client had made it, and the page had fetched it. */
function receiveCorrection(frameIndex, correction) {
  savedCorrections.push({ frame: frameIndex, edit: correction });
  recording.corrections.set(frameIndex, correction);
}

/** Returns each frame's saved line height, or null if it has no active correction. */
const getSavedHeights = () =>
  FRAME_INDICES.map(getLatestCorrection).map((correction) =>
    isActive(correction) ? correction.shape.landmarks[0][1] : null,
  );

beforeEach(resetPage);

describe("commitCorrections", () => {
  it("records the rater, the layer and the parent correction", () => {
    document.getElementById("rater").value = " Ann ";
    state.layer = "Bea";
    correctFrames(10);
    correctFrames(20);
    state.layer = "";
    correctFrames(30);
    const [parent, child, main] = savedCorrections;
    assert.deepEqual([child.layer, child.edit.rater], ["Bea", "Bea"]);
    assert.deepEqual([main.layer, main.edit.rater], ["", "Ann"]);
    assert.deepEqual([parent.edit.basis, child.edit.basis], ["", parent.edit.key]);
  });

  it("clears the redo stack", async () => {
    correctFrames(10);
    await history.stepHistory("undo");
    correctFrames(20);
    await assert.rejects(history.stepHistory("redo"), /nothing to redo/);
  });

  it("records no action for an empty list", async () => {
    correctFrames(10, []);
    await assert.rejects(history.stepHistory("undo"), /nothing to undo/);
  });
});

describe("stepHistory", () => {
  it("undoes and redoes a multi-frame action in one step", async () => {
    correctFrames(10, [0]);
    correctFrames(20, [0, 1]);
    await history.stepHistory("undo");
    assert.deepEqual(getSavedHeights(), [10, null, null]);
    assert.equal(getLatestCorrection(1).verdict, "reverted");
    await history.stepHistory("redo");
    assert.deepEqual(getSavedHeights(), [20, 20, null]);
  });

  it("navigates only if the action does not include the current frame", async () => {
    correctFrames(10, [2]);
    correctFrames(20, [1, 0]);
    await history.stepHistory("undo");
    assert.equal(state.currentFrame.frameIndex, 0);
    await history.stepHistory("undo");
    assert.equal(state.currentFrame.frameIndex, 2);
  });

  it("bases an undo on the undone correction, not on another client's later one", async () => {
    correctFrames(10);
    const undoneKey = getLatestCorrection(0).key;
    receiveCorrection(0, { ...createDraft(20), key: "other" });
    await history.stepHistory("undo");
    assert.equal(getLatestCorrection(0).basis, undoneKey);
  });

  it("restores a correction with its key, rater, author and time", async () => {
    const expected = { key: "original", rater: "Bo", author: "page", saved_ms: 5 };
    receiveCorrection(0, { ...createDraft(5), ...expected });
    correctFrames(10);
    await history.stepHistory("undo");
    assert.partialDeepStrictEqual(getLatestCorrection(0), expected);
  });

  it("drops an action whose recording has left the table", async () => {
    correctFrames(10);
    state.summary.recordings = [];
    await assert.rejects(history.stepHistory("undo"), /no longer in the table/);
    await assert.rejects(history.stepHistory("undo"), /nothing to undo/);
  });

  it("restores a conflict when its resolution is undone", async () => {
    const conflict = { ...createDraft(5), key: "conflict" };
    receiveCorrection(0, { ...createDraft(10), key: "current", rival: conflict });
    history.commitCorrections([[recording, 0, { ...createDraft(5), settles: true }]]);
    assert.equal(getLatestCorrection(0).rival, undefined);
    await history.stepHistory("undo");
    assert.deepEqual([getSavedHeights()[0], getLatestCorrection(0).rival], [10, conflict]);
  });

  it("restores an annotation with its original fan geometry", async () => {
    recording.scan = [64, 800, 50, 0.02];
    correctFrames(10);
    recording.scan = [64, 800, 90, 0.02];
    correctFrames(20);
    await history.stepHistory("undo");
    assert.deepEqual(getLatestCorrection(0).shape.scan, [64, 800, 50, 0.02]);
  });

  it("keeps an action on its stack if the backend fails", async (context) => {
    await history.commitStudyUpdate(recording, createExclusion("cough"));
    const rejectUpdate = () => Promise.reject(new Error("disk full"));
    context.mock.method(backend, "updateStudy", rejectUpdate, { times: 1 });
    await assert.rejects(history.stepHistory("undo"), /disk full/);
    await assert.rejects(history.stepHistory("redo"), /nothing to redo/);
    await history.stepHistory("undo");
    assert.equal(exclusionReason, null);
  });

  it("keeps separate stacks for each layer", async () => {
    correctFrames(10);
    state.layer = "Bo";
    await assert.rejects(history.stepHistory("undo"), /nothing to undo/);
    state.layer = "";
    await history.stepHistory("undo");
    assert.deepEqual(getSavedHeights(), [null, null, null]);
  });

  it("matches a list of snapshots, and chains parent keys, for random actions", () =>
    forEachSeed(async (random) => {
      await resetPage();
      const snapshots = [getSavedHeights()];
      let cursor = 0;
      for (let y = 1; y <= 40; y++) {
        const choice = random();
        if (choice < 0.35 && cursor > 0) {
          await history.stepHistory("undo");
          cursor--;
        } else if (choice < 0.6 && cursor < snapshots.length - 1) {
          await history.stepHistory("redo");
          cursor++;
        } else {
          const frameIndices = FRAME_INDICES.filter(() => random() < 0.5);
          if (!frameIndices.length) continue;
          correctFrames(y, frameIndices);
          const snapshot = snapshots[cursor].map((previousY, index) =>
            frameIndices.includes(index) ? y : previousY,
          );
          snapshots.splice(++cursor, Infinity, snapshot);
        }
        assert.deepEqual(getSavedHeights(), snapshots[cursor]);
      }
      // If a correction's parent is not its predecessor, the server may report a false conflict.
      const latestKeys = FRAME_INDICES.map(() => "");
      for (const { frame, edit } of savedCorrections) {
        assert.equal(edit.basis, latestKeys[frame]);
        latestKeys[frame] = edit.key;
      }
    }));
});

describe("recordImport", () => {
  it("makes a file's corrections and study updates a single action", async () => {
    const correction = { ...createDraft(10), key: "imported" };
    receiveCorrection(1, correction);
    exclusionReason = "second reason";
    history.recordImport({
      frames: [{ recording: "talk", frame: 1, after: correction }],
      undoings: [null, "first reason"].map((reason) => ({
        recording: "talk",
        change: createExclusion(reason),
      })),
    });
    await history.stepHistory("undo");
    assert.deepEqual([getSavedHeights(), exclusionReason], [[null, null, null], null]);
    await history.stepHistory("redo");
    assert.deepEqual([getSavedHeights(), exclusionReason], [[null, 10, null], "second reason"]);
  });
});

describe("the persisted undo stack", () => {
  it("holds the last 30 actions after a reload", async () => {
    for (let y = 1; y <= 35; y++) correctFrames(y);
    await reloadPage();
    for (let step = 0; step < 30; step++) await history.stepHistory("undo");
    assert.deepEqual(getSavedHeights(), [5, null, null]);
    await assert.rejects(history.stepHistory("undo"), /nothing to undo/);
  });

  it("has a stable key and JSON format", async () => {
    const step = { recording: "talk", frame: 2, decision: createDraft(7), basis: "undone" };
    const study = { recording: "talk", change: createExclusion("cough") };
    const actions = [{ parts: [{ steps: [step] }, { study }] }];
    localStorage.setItem("daft-jax:table:undo:", JSON.stringify(actions));
    await history.stepHistory("undo");
    assert.deepEqual([getSavedHeights(), exclusionReason], [[null, null, 7], "cough"]);
    assert.equal(getLatestCorrection(2).basis, "undone");
  });

  it("is optional, so undo works if localStorage is full", async (context) => {
    context.mock.method(localStorage, "setItem", () => {
      throw new Error("quota exceeded");
    });
    correctFrames(10);
    await history.stepHistory("undo");
    assert.deepEqual(getSavedHeights(), [null, null, null]);
  });
});
