// The stacks that the tree shows, as its controls and the search leave them.

const ONLY_LIBRARY_FRAMES = noteLocation("only library frames, which are hidden");
const ALL_FRAMES_HIDDEN = noteLocation("all frames are hidden");

// The traces of one sample, counted from 1, or of all samples.
function tracesOfSample(view, sample) {
  if (!sample) return view.traces;
  return view.traces.filter((trace) => trace.samples.includes(sample - 1));
}

function chooseStacks(traces, controls, search, selection) {
  const stacks = [];
  for (const trace of traces) {
    if (trace.thread && !controls.allThreads) continue;
    if (controls.focus && !trace.frames.some((location) => location.focused)) continue;
    let members = search.inTrace(trace);
    if (controls.onlySelection) members = intersect(members, selection);
    if (isEmpty(members)) continue;
    stacks.push({
      frames: shownFrames(trace, controls, search),
      members,
      rankClass: trace.rankClass,
      otherThread: Boolean(trace.thread),
      current: trace.latest || Boolean(controls.sample),
    });
  }
  return stacks;
}

// What the search finds is shown whatever the controls say.
function shownFrames(trace, controls, search) {
  const deepestMatch = trace.frames.findLastIndex((location) => search.frames.has(location));
  const depth = controls.fullStacks ? trace.frames.length : Math.max(trace.shown, deepestMatch + 1);
  const cropped = trace.frames.slice(0, depth);
  const frames = cropped.filter((location) => search.frames.has(location) || !isHidden(location, controls));
  if (cropped.length && !frames.length) {
    const allLibrary = cropped.every((location) => location.library);
    frames.push(allLibrary ? ONLY_LIBRARY_FRAMES : ALL_FRAMES_HIDDEN);
  }
  if (trace.thread) frames.unshift(noteLocation(trace.thread));
  return frames;
}

function isHidden(location, controls) {
  if (controls.hide && location.hidden) return true;
  return controls.libraries === "hidden" && location.library;
}
