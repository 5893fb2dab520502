"use strict";
const table = byId("runs"), body = table.tBodies[0];
const WHEN = new Intl.DateTimeFormat(undefined, { month: "short", day: "numeric", hour: "2-digit", minute: "2-digit" });
const NAMES = new Intl.Collator(undefined, { numeric: true });
const SHARE_OF_TIME = 0.005;
let view = history.state ?? { find: "", column: null, descending: false, chosen: [] };

// null for an empty cell, which comes last either way.
function valueOf(row) {
  const cell = row.cells[view.column], time = cell.querySelector("time");
  if (time) return Date.parse(time.dateTime);
  if ("value" in cell.dataset) return cell.dataset.value === "" ? null : Number(cell.dataset.value);
  return cell.textContent.trim() || null;
}

function sortRows() {
  for (const heading of table.tHead.rows[0].cells) {
    const direction = view.descending ? "descending" : "ascending";
    heading.ariaSort = heading.cellIndex === view.column ? direction : null;
  }
  if (view.column === null) return;
  const pairs = [...body.rows].map((row) => [valueOf(row), row]).sort(([a], [b]) => {
    if (a === null || b === null) return (a === null) - (b === null);
    return (typeof a === "number" ? a - b : NAMES.compare(a, b)) * (view.descending ? -1 : 1);
  });
  body.append(...pairs.map(([, row]) => row));
}

function show(changes) {
  view = { ...view, ...changes };
  const words = view.find.toLowerCase().split(/\s+/), rows = [...body.rows];
  for (const row of rows) row.hidden = !words.every((word) => row.textContent.toLowerCase().includes(word));
  const boxes = [...body.querySelectorAll("input")];
  view.chosen = view.chosen.filter((name) => boxes.some((box) => box.value === name));
  for (const box of boxes) box.checked = view.chosen.includes(box.value);
  history.replaceState(view, "");
  byId("empty").hidden = rows.length > 0;
  byId("list").hidden = !rows.length;
  byId("none").hidden = rows.some((row) => !row.hidden);
  byId("compare").disabled = view.chosen.length < 2;
  byId("chosen").textContent = view.chosen.length < 2 ? "Tick two or more" : `${view.chosen.length} ticked`;
}

function arrange() {
  for (const time of body.querySelectorAll("time")) time.textContent = WHEN.format(new Date(time.dateTime));
  sortRows();
  show({});
}

async function keepCurrent() {
  for (let seconds = 3; ;) {
    await pause(seconds);
    await untilSeen();
    const started = performance.now();
    const html = await request("run-rows").then((response) => response.text(), () => null);
    seconds = Math.min(60, Math.max(3, (performance.now() - started) / 1000 / SHARE_OF_TIME));
    if (html === null || filledWith.get(body) === html) continue;
    const focused = body.contains(document.activeElement) && document.activeElement;
    fill(body, html);
    arrange();
    if (focused) [...body.querySelectorAll("a, input")].find((each) => each.isEqualNode(focused))?.focus();
  }
}

byId("find").value = view.find;
byId("find").addEventListener("input", () => show({ find: byId("find").value }));
byId("finder").addEventListener("submit", (event) => event.preventDefault());
byId("compare").addEventListener("click", () => location.assign(address("compare", { run: view.chosen })));
body.addEventListener("change", ({ target }) => {
  const others = view.chosen.filter((name) => name !== target.value);
  show({ chosen: target.checked ? [...others, target.value] : others });
});
table.tHead.addEventListener("click", (event) => {
  const heading = event.target.closest(".sort")?.parentElement;
  if (!heading) return;
  const descending = heading.cellIndex === view.column ? !view.descending : heading.classList.contains("n");
  show({ column: heading.cellIndex, descending });
  sortRows();
});
arrange();
keepCurrent();
