// What the text in the search box finds: ranks, a pid, hosts, or text in frames, classes, threads and workers.

class Search {
  constructor(report, typed) {
    this.text = typed.trim().toLowerCase();
    this.active = this.text !== "";
    this.named = NOBODY; // the ranks that it names by number, pid or host
    this.frames = new Set();
    this.matches = () => false; // a test for any other text
    if (this.active) this.interpret(report);
  }

  interpret(report) {
    // A set that was cut short in a headline ends with ",... (512)".
    const rankList = this.text.replace(/^ranks?/, "").replace(/(,(\.\.\.|…))?\s*(\([\d,]+\))?$/, "");
    const ranks = parseRanks(rankList);
    const pid = this.text.match(/^(?:pid\s*)?(\d+)$/)?.[1];
    if (ranks && firstRank(ranks) < report.size) {
      this.named = intersect(ranks, membersOfSpans([[0, report.size - 1]]));
    } else if (pid) {
      const mention = new RegExp(`\\bpid ${pid}\\b`);
      this.named = Number(pid) ? report.hosts.withPid(Number(pid)) : NOBODY;
      this.matches = (text) => mention.test(text);
    } else {
      this.named = report.hosts.matching(this.text);
      this.matches = (text) => text.toLowerCase().includes(this.text);
      this.frames = new Set(report.locations.filter((location) => this.matches(searchableText(location))));
    }
  }

  findsFrame(frames) {
    return frames.some((location) => this.frames.has(location));
  }

  findsHelper(helper) {
    return this.matches(`${helper.name}: ${helper.doing}`) || this.findsFrame(helper.frames);
  }

  findsDetail(detail) {
    return this.matches(`${detail.text} ${detail.locals}`) || this.frames.has(detail.location);
  }

  // The members of a trace that it finds.
  inTrace(trace) {
    if (!this.active) return trace.members;
    const { rankClass, members } = trace;
    const text = `${rankClass.label} ${rankClass.locals} ${trace.thread}`;
    if (this.matches(text) || this.findsFrame(trace.frames)) return members;
    const found = [intersect(members, this.named), membersOf(members.unranked.filter(this.matches))];
    // Threads and workers were read on one process of the class.
    const helpers = [...rankClass.threads, ...rankClass.children];
    const inHelper = helpers.some((helper) => this.findsHelper(helper));
    if (inHelper || rankClass.details.some((detail) => this.findsDetail(detail))) {
      const rank = rankClass.representative?.rank ?? null;
      found.push(rank === null ? members : intersect(members, membersOf([rank])));
    }
    return union(found);
  }

  // All that it finds, among these traces or with no stack at all.
  inJob(traces, collectives) {
    const found = traces.map((trace) => this.inTrace(trace));
    for (const call of collectives) {
      if (this.matches(`${call.title} ${call.group}`) || this.frames.has(call.site)) found.push(call.entered);
    }
    return union([this.named, ...found]);
  }
}

function searchableText(location) {
  return `${location.file}:${location.line} ${location.name} ${location.source}`;
}
