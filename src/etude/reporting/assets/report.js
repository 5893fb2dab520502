// The report's attempts are in the page.
const data = JSON.parse(byId("data").textContent);

function holds(row, words) {
  const task = data.tasks[row.task];
  const turns = (row.reply.turns ?? []).map(([, text]) => text);
  const texts = [task.prompt, task.answer, row.reply.text, row.before?.text ?? "", ...turns];
  return texts.some((text) => text.toLowerCase().includes(words));
}

browseAttempts({
  search: (words) => data.rows.flatMap((row, id) => (
    holds(row, words.toLowerCase())
      ? [{ part: row.part, step: row.step, outcome: row.reply.outcome, change: row.change, ids: [id] }]
      : []
  )),
  rows: (ids) => ({ ...data, rows: ids.map((id) => data.rows[id]) }),
});
