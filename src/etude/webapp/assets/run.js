"use strict";
const { run, status: shownStatus } = byId("run").dataset;
const POLL_SECONDS = 2, IDLE_POLL_SECONDS = 10;

function showLive(live) {
  fill(byId("progress"), live.progress);
  if (byId("log")) byId("log").textContent = live.log;
  if (!live.drawn) return;
  fill(byId("live-curves"), live.curves);
  byId("latest").hidden = !live.latest.rows.length;
  if (byId("latest").contains(document.activeElement)) return;
  byId("latest").lastChild.replaceChildren(...live.latest.rows.map((row) => card(row, live.latest)));
}

// The page is loaded again when the status changes, also if a shell resumes the run.
async function watch() {
  const isLive = Boolean(byId("progress"));
  for (let drawn = ""; ; await pause(isLive ? POLL_SECONDS : IDLE_POLL_SECONDS)) {
    await untilSeen();
    try {
      const live = await get("live", { run, drawn });
      if (live.status === null) return location.replace("./");
      if (live.status !== shownStatus && (isLive || live.progress)) return location.reload();
      if (isLive) {
        fill(byId("trouble"), "");
        showLive(live);
      }
      drawn = live.drawn ?? drawn;
    } catch (error) {
      if (!(error instanceof Offline)) say(byId("trouble"), "problem", error.message);
    }
  }
}

for (const action of ["stop", "resume", "dismiss"]) {
  byId(action)?.addEventListener("click", async ({ target }) => {
    target.disabled = true;
    await attempt(byId("trouble"), async () => {
      await post(action, { run });
      const { status } = await get("live", { run });
      if (status === null) location.replace("./");
      else location.reload();
    });
    target.disabled = false;
  });
}

function browse() {
  browseAttempts({
    delay: 250,
    search: (words) => get("attempts", { run, words }),
    rows: (ids) => get("attempt-rows", { run, ids }),
  });
}

if (byId("attempts")?.matches("details")) byId("attempts").addEventListener("toggle", browse, { once: true });
else if (byId("attempts")) browse();
watch();
