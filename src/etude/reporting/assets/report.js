"use strict";
// Prompts and replies reach the page only as text nodes, never as markup.
const PAGE = 25;
const byId = (id) => document.getElementById(id);
const { tasks, rows } = JSON.parse(byId("data").textContent);
let found = [];

function element(tag, className, ...children) {
  const node = document.createElement(tag);
  node.className = className;
  node.append(...children);
  return node;
}

function replyBox(title, reply) {
  const outcome = reply.outcome.replace("checker_failed", "unjudged").replace("_", " ");
  const graded = ![null, 0, 1].includes(reply.score) && `score ${reply.score}`;
  const note = reply.note !== reply.text && reply.note;
  const heading = [title, outcome, graded, note].filter(Boolean).join(" · ");
  const turns = (reply.turns ?? [["assistant", reply.text]])
    .map(([role, text]) => element("div", role === "assistant" ? "text" : "text seen", text));
  return element("div", `reply ${reply.outcome}`, element("div", "quiet", heading), ...turns);
}

function card(row) {
  const task = tasks[row.task];
  const boxes = row.before
    ? [replyBox("Before", row.before), replyBox("After", row.reply)]
    : [replyBox([row.step && `Step ${row.step}`, row.how].filter(Boolean).join(", "), row.reply)];
  return element(
    "article", "",
    element("div", "text", task.prompt),
    element("div", "quiet text", task.answer && `Answer: ${task.answer}`),
    element("div", "replies", ...boxes),
  );
}

function passes(row, filter) {
  const right = row.reply.outcome === "right";
  if (filter === "fixed") return row.before && !["right", "checker_failed"].includes(row.before.outcome) && right;
  if (filter === "broken") return row.before && row.before.outcome === "right" && !right;
  return !filter || row.reply.outcome === filter;
}

function showMore() {
  const list = byId("rows");
  list.append(...found.slice(list.children.length, list.children.length + PAGE).map(card));
  byId("more").hidden = list.children.length >= found.length;
}

function update() {
  const words = byId("search").value.toLowerCase();
  const training = byId("part").value === "train";
  const texts = (row) => [tasks[row.task].prompt, tasks[row.task].answer, row.reply.text, row.before?.text ?? "", String(row.reply.turns ?? "")];
  found = rows.filter((row) =>
    "step" in row === training
    && passes(row, byId("filter").value)
    && texts(row).some((text) => text.toLowerCase().includes(words)));
  byId("found").textContent = `${found.length.toLocaleString("en")} found`;
  byId("rows").replaceChildren();
  showMore();
}

for (const id of ["search", "part", "filter"]) byId(id).addEventListener("input", update);
byId("more").addEventListener("click", showMore);
update();
