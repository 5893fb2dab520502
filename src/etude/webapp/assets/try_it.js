"use strict";
const { run } = byId("run").dataset;
const examples = JSON.parse(byId("asking").dataset.examples);
const ANSWERERS = { rival: "The cheap rival answered, as this run chose.", blend: "Blended with the cheap rival, as this run chose." };
const IMAGE_BYTES = 2_000_000, IMAGE_SIDE = 2048;
let asking = null, images = [], sheet = null, shownExamples = 0;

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
    const question = { run, side: panel.dataset.side, prompt: byId("prompt").value, images };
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
  const example = examples[shownExamples++ % examples.length];
  byId("prompt").value = example.prompt;
  showImages(example.images);
  byId("asking").requestSubmit();
});

function showImages(urls) {
  images = urls;
  byId("shown-image")?.replaceChildren(...urls.map(picture));
}

// A photograph as it comes from a camera is too large for a request.
async function asUrl(file) {
  if (file.size <= IMAGE_BYTES) {
    const reader = new FileReader();
    reader.readAsDataURL(file);
    return new Promise((resolve) => (reader.onloadend = () => resolve(reader.result)));
  }
  const bitmap = await createImageBitmap(file);
  const scale = Math.min(1, IMAGE_SIDE / Math.max(bitmap.width, bitmap.height));
  const canvas = Object.assign(element("canvas", ""), { width: bitmap.width * scale, height: bitmap.height * scale });
  const pen = Object.assign(canvas.getContext("2d"), { fillStyle: "white" });
  pen.fillRect(0, 0, canvas.width, canvas.height);
  pen.drawImage(bitmap, 0, 0, canvas.width, canvas.height);
  return canvas.toDataURL("image/jpeg", 0.9);
}
byId("image")?.addEventListener("change", () => attempt(byId("shown-image"), async () => {
  showImages([]);
  showImages(await Promise.all([...byId("image").files].map(asUrl)));
}));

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
