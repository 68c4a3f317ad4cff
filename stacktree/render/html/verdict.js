// The top of the page: the verdict, its evidence, and what to do next.

function showVerdict(verdict) {
  const kind = verdict.kind === "none" ? "" : `Kind: ${verdict.kind}. `;
  const taken = verdict.taken && ` Taken ${verdict.taken}.`;
  byId("verdict").append(
    el("p", "", el("span", `status ${verdict.status}`, verdict.status.toUpperCase()), verdict.scope),
    el("h1", "", verdict.headline),
    el("p", "", verdict.summary === verdict.headline ? "" : verdict.summary),
    el("p", "quiet", `${kind}Confidence: ${verdict.confidence}.${taken}`),
    ...titled("Evidence", paged(verdict.evidence, 8, ["more finding"], (sentence) => el("p", "", sentence))),
    ...titled(verdict.waitsTitle, paged(verdict.waits, 8, ["more wait"], waitRow)),
    ...titled("Gaps in the evidence", paged(verdict.problems, 5, ["more problem"], (text) => el("p", "", text))),
    ...titled("Next", verdict.steps.map(({ text, command }) => (command ? copyable(text) : el("p", "", text)))),
  );
}

function waitRow({ waiter, awaited, operation, inCycle }) {
  const ends = el("span", inCycle ? "suspect" : "", `${waiter} → ${awaited}`);
  return el("div", "frame", ends, operation && `in ${operation}`, inCycle && el("span", "quiet", "(cycle)"));
}
