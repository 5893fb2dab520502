"use strict";
const setup = byId("setup");
let turn = 0, audited = null, typing;

function sheetValues() {
  const data = new FormData(setup);
  return { file: data.get("file"), prompt: data.getAll("prompt"), answer: data.getAll("answer"), checker: data.get("checker") };
}

function runValues() {
  const { minutes, model, system, test, with_corrections: corrects } = setup.elements;
  const given = { minutes: minutes.value, model: model.value, system: system.value, test: test.value };
  return { ...sheetValues(), ...given, without_corrections: !corrects.checked };
}

// After Back, as it was left. A link from a run names the columns that it read.
function restore() {
  const query = new URLSearchParams(location.search);
  const named = query.has("prompt") && { prompt: query.getAll("prompt"), answer: query.getAll("answer") };
  const values = history.state ?? (named || {});
  for (const field of setup.elements) {
    if (!(field.name in values)) continue;
    if (field.type === "checkbox") field.checked = values[field.name].includes(field.value);
    else field.value = values[field.name];
  }
  setup.elements.with_corrections.checked = !values.without_corrections;
}

function setReady(isReady) {
  byId("start").disabled = byId("estimate").disabled = !isReady;
}

function clear(place) {
  if (place.querySelector(".working")) post("stop-job", { job: place.dataset.job }).catch(() => null);
  delete place.dataset.job;
  fill(place, "");
}

async function audit(isReady) {
  const wanted = isReady ? JSON.stringify(sheetValues()) : null, place = byId("audit");
  if (wanted === audited) return;
  audited = wanted;
  clear(place);
  if (!isReady) return;
  await attempt(place, async () => {
    const { job } = await post("audit", sheetValues());
    if (wanted === audited) await follow(job, place);
  });
  for (const link of place.querySelectorAll("[data-review]")) link.href = address("review-file", sheetValues());
}

async function preview() {
  const mine = ++turn;
  history.replaceState(runValues(), "");
  setup.ariaBusy = "true";
  fill(byId("trouble"), "");
  const found = await attempt(byId("trouble"), () => post("preview", runValues()));
  if (mine !== turn) return;
  setup.ariaBusy = "false";
  setReady(found?.ready);
  if (!found) return fill(byId("plan"), "");
  for (const [id, html] of Object.entries(found.parts)) fill(byId(id), html);
  byId("corrections").hidden = !found.corrections;
  byId("corrections").lastChild.textContent = `${number(found.corrections)} ${found.corrections === 1 ? "correction" : "corrections"}`;
  if (found.ready || audited !== JSON.stringify(sheetValues())) audit(found.ready);
}

if (setup) {
  restore();
  setup.addEventListener("submit", (event) => event.preventDefault());
  setup.addEventListener("input", () => {
    clearTimeout(typing);
    setup.ariaBusy = "true";
    turn += 1;
    typing = setTimeout(preview, 300);
    clear(byId("estimated"));
  });
  byId("estimate").addEventListener("click", () => attempt(byId("estimated"), async () => {
    await follow((await post("estimate", runValues())).job, byId("estimated"));
  }));
  byId("start").addEventListener("click", async () => {
    if (!setup.reportValidity()) return;
    setReady(false);
    const started = await attempt(byId("trouble"), () => post("start", runValues()));
    if (started) location.assign(started.page);
    else setReady(true);
  });
  addEventListener("pageshow", () => {
    audited = null;
    preview();
  });
} else {
  takeUploads((file) => location.assign(address("new", { file })));
}
