// The top of the page: the verdict, its evidence, and what to do next.

function showVerdict(verdict) {
  const status = el("span", `status ${verdict.status}`, verdict.status.toUpperCase());
  const confidence = el("span", `confidence ${verdict.confidence}`, `Confidence: ${verdict.confidence}`);
  const unsure = verdict.confidence === "low";
  const hasSummary = verdict.summary && verdict.summary !== verdict.headline;
  const sentence = (text) => el("p", "", prose(text));
  const step = ({ text, command }) => (command ? copyable(text) : sentence(text));
  fill(
    byId("verdict"),
    el("p", "scope", status, el("span", "", verdict.scope)),
    el("div", "headline", el("h1", unsure ? "unsure" : "", prose(verdict.headline)), confidence),
    unsure && el("p", "caution", "This is not certain. Read the evidence before you act on it."),
    hasSummary && el("p", "summary", prose(verdict.summary)),
    titled("Evidence", paged(verdict.evidence, 8, ["more finding"], sentence)),
    titled("Missing evidence", paged(verdict.problems, 5, ["more problem"], sentence)),
    titled("Next", verdict.steps.map(step)),
  );
  byId("footer").textContent = verdict.footer;
}
