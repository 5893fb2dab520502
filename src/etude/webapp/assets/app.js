"use strict";
// What the app's pages share. Markup comes only from the app's own templates, which escape all text.
const OFFLINE = "The app does not answer. Runs go on without it. Start etude ui again, and open the address that it prints.";
const pause = (seconds) => new Promise((resolve) => setTimeout(resolve, 1000 * seconds));

class Offline extends Error {}

function address(page, query) {
  const pairs = Object.entries(query).flatMap(([name, value]) => [value].flat().map((each) => [name, each]));
  return `${page}?${new URLSearchParams(pairs)}`;
}

async function request(url, options = {}) {
  const response = await fetch(url, options).catch((error) => {
    if (error.name === "AbortError") throw error;
  });
  const isOffline = !response || response.status === 403;
  byId("offline").hidden = !isOffline;
  byId("offline").textContent = isOffline ? OFFLINE : "";
  if (isOffline) throw new Offline(OFFLINE);
  if (!response.ok) throw new Error(await response.text());
  return response;
}

function send(page, body, signal) {
  const headers = { "Content-Type": "application/json" };
  return request(page, { method: "POST", headers, body: JSON.stringify(body), signal });
}

const get = async (page, query) => (await request(address(page, query))).json();
const post = async (page, body) => (await send(page, body)).json();

// Only if it differs, so that what is open, chosen or in focus stays so.
const filledWith = new WeakMap();
function fill(place, html) {
  if (filledWith.get(place) !== html) place.innerHTML = html;
  filledWith.set(place, html);
}

function say(place, className, text) {
  filledWith.delete(place);
  place.replaceChildren(element("p", `${className} text`, text));
}

// Does the work, and shows in `place` why it failed.
async function attempt(place, work) {
  try {
    return await work();
  } catch (error) {
    if (error.name !== "AbortError") say(place, "problem", error.message);
  }
}

// Nothing is asked of the app for a page that nobody sees.
async function untilSeen() {
  while (document.hidden) await new Promise((resolve) => document.addEventListener("visibilitychange", resolve, { once: true }));
}

// Shows a job in `place` until it ends, or another takes the place. Gives its last state.
async function follow(job, place) {
  place.dataset.job = job;
  for (;;) {
    const { state, html } = await get("job", { job });
    if (place.dataset.job !== job) return null;
    fill(place, html);
    if (!["waiting", "running"].includes(state)) return state;
    await pause(1);
    await untilSeen();
  }
}

// Calls `use` with the name of each file that is chosen or dropped, once it is uploaded.
function takeUploads(use) {
  const input = byId("upload"), zone = byId("drop"), news = byId("uploading");
  const upload = (file) => file && attempt(news, async () => {
    const most = Number(input.dataset.most);
    if (file.size > most) throw new Error(`${file.name} has over ${most / 1e6} MB. Copy it into the app's folder instead.`);
    say(news, "working", `Uploading ${file.name} …`);
    const response = await request(address("upload", { name: file.name }), { method: "PUT", body: file });
    input.value = "";
    fill(news, "");
    await use((await response.json()).file);
  });
  input.addEventListener("change", () => upload(input.files[0]));
  for (const name of ["dragover", "dragleave", "drop"]) {
    zone.addEventListener(name, (event) => {
      event.preventDefault();
      zone.classList.toggle("over", name === "dragover");
      if (name === "drop") upload(event.dataTransfer.files[0]);
    });
  }
}
