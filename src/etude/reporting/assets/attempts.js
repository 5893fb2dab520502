"use strict";
// The attempt browser, for the report and the web app. Prompts and replies reach the page only as
// text nodes, never as markup.
const PAGE = 25;
const OUTCOMES = {
  fixed: "Fixed", broken: "Broken", right: "Right", wrong: "Wrong", no_answer: "No answer",
  truncated: "Truncated", abstained: "Abstained", checker_failed: "Unjudged", scored: "Scored",
};
const byId = (id) => document.getElementById(id);
const number = (n) => n.toLocaleString("en");

function element(tag, className, ...children) {
  const node = document.createElement(tag);
  node.className = className;
  node.append(...children);
  return node;
}

function replyBox(title, reply, images) {
  const graded = ![null, 0, 1].includes(reply.score) && `score ${reply.score}`;
  const note = reply.note !== reply.text && reply.note;
  const heading = [title, OUTCOMES[reply.outcome].toLowerCase(), graded, note].filter(Boolean).join(" · ");
  const turns = (reply.turns ?? [["assistant", reply.text]])
    .flatMap(([role, text, ...places]) => [
      ...(text || !places.length ? [element("div", role === "assistant" ? "text" : "text seen", text)] : []),
      ...places.map((place) => picture(images[place])),
    ]);
  return element("div", `reply ${reply.outcome}`, element("div", "quiet", heading), ...turns);
}

function contextBox(turns) {
  const earlier = turns.filter(([role]) => role !== "system").length;
  const names = [
    earlier < turns.length && "System prompt",
    earlier && `${earlier} earlier ${earlier === 1 ? "turn" : "turns"}`,
  ];
  return element(
    "details", "",
    element("summary", "quiet", names.filter(Boolean).join(" and ")),
    ...turns.map(([role, text]) => element("div", "text seen", `${role}: ${text}`)),
  );
}

function picture(src) {
  if (!src) return element("div", "quiet", "Its image is left out of this file. etude ui shows it.");
  return Object.assign(element("img", "picture"), { src, alt: "What the model was shown" });
}

// `data` has the tasks, images and earlier turns that its rows name by place.
function card(row, data) {
  const task = data.tasks[row.task];
  const turns = data.contexts[task.context];
  const title = [row.part, row.step !== null && `step ${row.step}`, row.how].filter(Boolean).join(", ");
  const boxes = row.before
    ? [replyBox("Before", row.before, data.images), replyBox("After", row.reply, data.images)]
    : [replyBox(title, row.reply, data.images)];
  const article = element(
    "article", "",
    ...(turns.length ? [contextBox(turns)] : []),
    ...task.images.map((place) => picture(data.images[place])),
    element("div", "text", task.prompt),
    element("div", "quiet text", task.answer && `Answer: ${task.answer}`),
    element("div", "replies", ...boxes),
  );
  article.tabIndex = -1;
  return article;
}

// Offers the values that can match, and the chosen one. `counts` is by value.
function offer(select, any, counts, chosen, label) {
  if (chosen !== "" && !counts.has(chosen)) counts.set(chosen, 0);
  const options = [...counts].map(([value, n]) => new Option(`${label(value)} (${number(n)})`, value));
  select.replaceChildren(new Option(any, ""), ...options);
  select.value = chosen;
}

function tally(sets, valuesOf) {
  const counts = new Map();
  for (const set of sets) {
    for (const value of valuesOf(set)) counts.set(value, (counts.get(value) ?? 0) + set.ids.length);
  }
  return counts;
}

// `source.search(words)` gives sets of attempts: {part, step, outcome, change, ids}.
// `source.rows(ids)` gives {rows, tasks, images, contexts}.
async function browseAttempts(source) {
  const sample = Number(byId("filters").dataset.sample);
  let state, usual, sets, everything, searched = "", found = [], turn = 0, typing;

  const inPart = (set) => !state.part || set.part === state.part;
  const inStep = (set) => !state.step || String(set.step) === state.step;
  const inFilter = (set) => !state.filter || [set.outcome, set.change].includes(state.filter);

  function showFilters() {
    offer(byId("part"), "Every part", tally(sets, (set) => [set.part]), state.part, String);
    const stepped = sets.filter((set) => inPart(set) && inFilter(set) && set.step !== null);
    stepped.sort((a, b) => a.step - b.step);
    offer(byId("step"), "Any step", tally(stepped, (set) => [String(set.step)]), state.step, (n) => `Step ${n}`);
    const counts = tally(sets.filter((set) => inPart(set) && inStep(set)), (set) => [set.outcome, set.change]);
    const outcomes = new Map(Object.keys(OUTCOMES).filter((o) => counts.has(o)).map((o) => [o, counts.get(o)]));
    const ofSample = (o) => (sample && ["fixed", "broken"].includes(o) ? `, in the sample of ${sample}` : "");
    offer(byId("filter"), "Any outcome", outcomes, state.filter, (o) => OUTCOMES[o] + ofSample(o));
    byId("part").hidden = new Set(everything.map((set) => set.part)).size < 2;
    for (const id of ["step", "filter"]) byId(id).hidden = byId(id).length < 2;
    byId("clear").hidden = Object.keys(usual).every((name) => state[name] === usual[name]);
  }

  async function showMore(replaces) {
    const mine = turn, list = byId("rows"), start = replaces ? 0 : list.children.length;
    const data = await source.rows(found.slice(start, start + PAGE));
    if (mine !== turn || (!replaces && start !== list.children.length)) return;
    const cards = data.rows.map((row) => card(row, data));
    if (replaces) list.replaceChildren(...cards);
    else list.append(...cards);
    if (!replaces) cards[0]?.focus();
    byId("more").hidden = list.children.length >= found.length;
    byId("found").textContent = `${number(found.length)} found`;
  }

  async function update(changes) {
    state = { ...state, ...changes };
    // Only what was chosen, since the usual part changes as a run goes on.
    const chosen = Object.entries(state).filter(([name, value]) => value !== usual[name]);
    history.replaceState({ attempts: Object.fromEntries(chosen) }, "");
    if (byId("search").value !== state.search) byId("search").value = state.search;
    const mine = ++turn, words = state.search.trim();
    if (words !== searched) {
      byId("found").textContent = "Searching …";
      const matching = words ? await source.search(words) : everything;
      if (mine !== turn) return;
      [sets, searched] = [matching, words];
    }
    found = sets.filter((set) => inPart(set) && inStep(set) && inFilter(set)).flatMap((set) => set.ids);
    found.sort((a, b) => a - b);
    const others = found.length ? 0 : sets.reduce((n, set) => n + set.ids.length, 0);
    byId("elsewhere").hidden = !others;
    byId("elsewhere").textContent = `Show the ${number(others)} that the filters hide`;
    showFilters();
    await showMore(true);
  }

  const fail = (error) => { byId("found").textContent = error.message; };
  const change = (changes) => update(changes).catch(fail);
  byId("found").textContent = "Loading …";
  byId("filters").addEventListener("submit", (event) => event.preventDefault());
  try {
    sets = everything = await source.search("");
  } catch (error) {
    return fail(error);
  }
  usual = { search: "", part: sets[0]?.part ?? "", step: "", filter: "" };

  byId("search").addEventListener("input", () => {
    clearTimeout(typing);
    state = { ...state, search: byId("search").value };
    if (source.delay) typing = setTimeout(change, source.delay, {});
    else change({});
  });
  byId("part").addEventListener("change", () => change({ part: byId("part").value, step: "", filter: "" }));
  for (const id of ["step", "filter"]) byId(id).addEventListener("change", () => change({ [id]: byId(id).value }));
  byId("more").addEventListener("click", () => showMore(false).catch(fail));
  for (const [id, changes] of [["clear", usual], ["elsewhere", { part: "", step: "", filter: "" }]]) {
    byId(id).addEventListener("click", () => {
      byId("search").focus();
      change(changes);
    });
  }
  document.addEventListener("click", (event) => {
    const link = event.target.closest("[data-filter]");
    if (!link) return;
    event.preventDefault();
    history.pushState(null, "", "#attempts");
    change({ ...usual, filter: link.dataset.filter }).then(() => {
      byId("attempts").scrollIntoView();
      byId("filter").focus({ preventScroll: true });
    });
  });
  addEventListener("popstate", () => change(history.state ? { ...usual, ...history.state.attempts } : {}));
  await change({ ...usual, search: byId("search").value, ...history.state?.attempts });
}

document.addEventListener("click", async (event) => {
  const button = event.target.closest(".copy");
  if (!button) return;
  const code = button.previousElementSibling;
  getSelection().selectAllChildren(code);
  const isCopied = await navigator.clipboard?.writeText(code.textContent).then(() => true, () => false);
  button.textContent = isCopied ? "Copied" : "Selected";
  setTimeout(() => { button.textContent = "Copy"; }, 2000);
});
