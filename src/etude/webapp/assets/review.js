"use strict";
const page = byId("review"), source = JSON.parse(page.dataset.source);
const items = () => [...page.querySelectorAll(".item")];

function move(item, by) {
  const all = items();
  (all[all.indexOf(item) + by] ?? item).focus();
}

async function decide(item, decision) {
  const identity = JSON.parse(item.dataset.item), said = item.querySelector(".said");
  move(item, 1);  // At once, so that the next key is for the next row.
  try {
    const saved = "place" in identity
      ? await post("decide-label", { ...source, ...identity, ...decision })
      : await post("decide-reply", { run: source.run, grade: { ...identity, ...decision } });
    said.textContent = saved.said;
    said.classList.remove("worse");
    item.classList.add("decided");
  } catch (error) {
    said.textContent = `Not saved. ${error.message}`;
    said.classList.add("worse");
    item.querySelector("input").focus();
  }
}

page.addEventListener("click", ({ target }) => {
  const button = target.closest("[data-key]");
  if (!button) return;
  const { answer, correct } = button.dataset;
  decide(button.closest(".item"), correct ? { correct: correct === "true" } : { answer });
});
page.addEventListener("submit", (event) => {
  event.preventDefault();
  const answer = event.target.querySelector("input").value.trim();
  if (answer) decide(event.target.closest(".item"), { answer });
});
page.addEventListener("keydown", (event) => {
  const item = event.target.closest(".item");
  if (!item || event.ctrlKey || event.metaKey || event.altKey) return;
  if (event.key === "Escape") return item.focus();
  if (event.target.matches("input")) return;
  if (event.key === "ArrowDown") move(item, 1);
  else if (event.key === "ArrowUp") move(item, -1);
  else if (event.key === "3") item.querySelector("input").focus();
  else if (["1", "2"].includes(event.key) && !event.repeat) item.querySelector(`[data-key="${event.key}"]`)?.click();
  else return;
  event.preventDefault();
});
byId("back")?.addEventListener("click", () => history.back());

function focusFirst() {
  if (document.activeElement === document.body) page.querySelector(".item:not(.decided)")?.focus();
}

focusFirst();
attempt(byId("suspects"), async () => {
  const { job } = await post("review-audit", source);
  if (await follow(job, element("div", "")) !== "done") return follow(job, byId("suspects"));
  fill(byId("suspects"), await (await send("suspects", { ...source, job })).text());
  focusFirst();
});
