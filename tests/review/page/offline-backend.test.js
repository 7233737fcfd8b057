import assert from "node:assert/strict";
import { describe, it } from "node:test";
import { addElement, createAnnotation, createLine, installBrowserGlobals } from "./helpers.js";

installBrowserGlobals();
const { state } = await import("../../../daft_jax/review/page/state.js");
const { backend, clearCaches, loadRecording, refreshState } = await import(
  "../../../daft_jax/review/page/recordings.js"
);
const { createOfflineBackend } = await import("../../../daft_jax/review/page/offline-backend.js");
const { commitCorrections, commitStudyUpdate, stepHistory } = await import(
  "../../../daft_jax/review/page/history.js"
);

const createDraft = (y) => ({ verdict: "corrected", shape: createAnnotation(createLine(y)) });
const OWNER_CORRECTION = { ...createDraft(5), key: "owner", rater: "Ann", saved_ms: 1000 };
const statusElement = addElement("save-status");
for (const id of ["error-banner", "error-banner-text", "download-unsaved"]) addElement(id);

/** Opens an offline page of one frame, which has the correction `embedded`, if any. */
async function openPage(embedded) {
  localStorage.clear();
  addElement("contents").textContent = JSON.stringify({
    summary: { recordings: [{ key: "talk" }] },
    metadata: { key: "talk", fingerprints: ["f"], images: [], scan: null },
    study: { markings: {}, scopeTypes: {}, overrides: [], tokens: [], unsettled: [] },
    corrections: embedded ? { 0: embedded } : {},
  });
  Object.assign(backend, createOfflineBackend());
  clearCaches();
  state.currentFrame = { recording: await loadRecording("talk"), rowIndex: 0, frameIndex: 0 };
  await refreshState();
}

async function saveDraft(draft) {
  commitCorrections([[state.currentFrame.recording, 0, draft]]);
  await refreshState();
}

const undoAction = () => stepHistory("undo").then(refreshState);

async function downloadFile(context) {
  const { mock } = context.mock.method(URL, "createObjectURL", () => "", { times: 1 });
  await backend.downloadCorrections("talk");
  return JSON.parse(await mock.calls[0].arguments[0].text());
}

describe("the offline backend", () => {
  for (const embedded of [undefined, OWNER_CORRECTION]) {
    const frameName = embedded ? "a corrected frame" : "an unchecked frame";

    it(`has nothing to download after an edit of ${frameName} is undone`, async () => {
      await openPage(embedded);
      await saveDraft(createDraft(10));
      await undoAction();
      assert.equal(statusElement.textContent, "Nothing new to download");
      assert.deepEqual((await backend.fetchCorrections())[0], embedded);
      await assert.rejects(backend.downloadCorrections("talk"), /Nothing has been corrected/);
    });

    it(`withdraws a downloaded edit of ${frameName} that is undone`, async (context) => {
      await openPage(embedded);
      await saveDraft(createDraft(10));
      await downloadFile(context);
      await saveDraft(createDraft(20));
      await undoAction();
      await undoAction();
      assert.equal(statusElement.textContent, "1 correction not downloaded");
      const { frames, details } = await downloadFile(context);
      assert.deepEqual(frames, {});
      assert.equal(details[0].undo.withdraws, true);
      assert.deepEqual(details[0].landmarks, embedded?.shape.landmarks);
    });
  }

  it("has nothing to download after an edit of an unchecked frame is reverted", async () => {
    await openPage();
    await saveDraft(createDraft(10));
    await saveDraft({ verdict: "reverted" });
    await assert.rejects(backend.downloadCorrections("talk"), /Nothing has been corrected/);
  });

  it("downloads the same entry again after a later edit is undone", async (context) => {
    await openPage(OWNER_CORRECTION);
    await saveDraft(createDraft(10));
    const expected = await downloadFile(context);
    await saveDraft(createDraft(20));
    await undoAction();
    assert.equal(statusElement.textContent, "Nothing new to download");
    const actual = await downloadFile(context);
    assert.deepEqual([actual.frames, actual.details], [expected.frames, expected.details]);
  });

  for (const isDownloaded of [false, true]) {
    for (const action of ["undone", "removed"]) {
      const name = `${isDownloaded ? "withdraws a downloaded" : "omits a"} marking that is ${action}`;
      it(name, async (context) => {
        await openPage();
        const { recording } = state.currentFrame;
        const palate = { type: "marking", kind: "palate", level: "table", points: createLine(5) };
        await commitStudyUpdate(recording, palate);
        const earlierFile = isDownloaded && (await downloadFile(context));
        if (action === "undone") await undoAction();
        else await commitStudyUpdate(recording, { ...palate, points: null });
        assert.deepEqual((await backend.fetchStudy("talk")).markings, {});
        if (!isDownloaded) return assert.rejects(backend.downloadCorrections("talk"), /Nothing/);
        assert.equal(statusElement.textContent, "1 correction not downloaded");
        const [{ id, isWithdrawn }] = (await downloadFile(context)).study;
        assert.deepEqual([id, isWithdrawn], [earlierFile.study[0].id, true]);
      });
    }
  }
});
