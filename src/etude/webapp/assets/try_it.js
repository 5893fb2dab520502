"use strict";
const { run } = byId("run").dataset;
const examples = JSON.parse(byId("asking").dataset.examples);
const ANSWERERS = { rival: "The cheap rival answered, as this run chose.", blend: "Blended with the cheap rival, as this run chose." };
let asking = null, sheet = null, shownExamples = 0;

async function* eventsOf(response) {
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  for (let rest = ""; ;) {
    const { value, done } = await reader.read();
    if (done) return;
    const lines = (rest + value).split("\n");
    rest = lines.pop();
    yield* lines.map((line) => JSON.parse(line));
  }
}

function inWords(ending) {
  return [
    "confidence" in ending && `Confidence ${Math.min(99, Math.round(100 * ending.confidence))}%.`,
    ending.abstained && `Not sure enough to say: ${ending.withheld}`,
    ANSWERERS[ending.answerer],
    ending.finish === "length" && "It was cut off at the run's limit.",
  ].filter(Boolean).join(" ");
}

async function ask(panel, signal) {
  const answer = panel.querySelector(".answer"), detail = panel.querySelector(".detail");
  answer.replaceChildren();
  detail.textContent = "Loading the model, which takes a while the first time …";
  panel.ariaBusy = "true";
  const ending = {};
  await attempt(answer, async () => {
    const question = { run, side: panel.dataset.side, prompt: byId("prompt").value };
    for await (const event of eventsOf(await send("ask", question, signal))) {
      if (event.error) throw new Error(event.error);
      detail.textContent = "Answering …";
      answer.append(event.text);
      Object.assign(ending, event);
    }
  });
  if (signal.aborted) return;
  detail.textContent = inWords(ending);
  panel.ariaBusy = "false";
}

byId("asking").addEventListener("submit", (event) => {
  event.preventDefault();
  if (!byId("prompt").value.trim()) return byId("prompt").focus();
  asking?.abort();
  asking = new AbortController();
  for (const panel of document.querySelectorAll("[data-side]")) ask(panel, asking.signal);
});
byId("prompt").addEventListener("keydown", (event) => {
  if (event.key === "Enter" && (event.ctrlKey || event.metaKey)) byId("asking").requestSubmit();
});
byId("example")?.addEventListener("click", () => {
  byId("prompt").value = examples[shownExamples++ % examples.length];
  byId("asking").requestSubmit();
});

async function followCalibration(job) {
  if (await follow(job, byId("calibrating")) === "done") byId("uncalibrated")?.remove();
}
byId("calibrate")?.addEventListener("click", () => attempt(byId("calibrating"), async () => {
  await followCalibration((await post("calibrate", { run })).job);
}));
if (byId("calibrating").dataset.job) attempt(byId("calibrating"), () => followCalibration(byId("calibrating").dataset.job));

function newPlace() {
  byId("predictions").prepend(element("div", ""));
  return byId("predictions").firstChild;
}

// If it fails, the cause may be that the prompts' column has another name than in training.
async function predict(column, place) {
  byId("column").hidden = true;
  await attempt(place, async () => {
    const { job } = await post("predict", { run, file: sheet, prompt_column: column });
    if (await follow(job, place) !== "failed") return;
    const names = await post("columns", { file: sheet }).catch(() => []);
    byId("prompt-column").replaceChildren(...names.map((name) => new Option(name, name)));
    byId("column").hidden = !names.length;
  });
}
takeUploads((file) => {
  sheet = file;
  predict("", newPlace());
});
byId("column").addEventListener("submit", (event) => {
  event.preventDefault();
  predict(byId("prompt-column").value, byId("predictions").firstChild);
});
for (const job of byId("predictions").dataset.jobs.split(" ").filter(Boolean).reverse()) {
  const place = newPlace();
  attempt(place, () => follow(job, place));
}
