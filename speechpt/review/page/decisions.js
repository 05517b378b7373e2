// What the reviewer has decided, in the browser's storage and in the file that `speechpt manifest` applies.

/**
 * A decision is {action, now, time, saved, filed}. It is `saved` if a file has it, and `filed` if a file has it or an
 * earlier one for its clip. Each has a key of its own in the storage, so that two tabs cannot erase each other's work.
 */
const decisions = {
  byKey: new Map(),

  load() {
    for (const clip of data.clips) this.remember(clip.key, storage.read(clip.key));
  },

  remember(key, decision) {
    if (decision) this.byKey.set(key, decision);
    else this.byKey.delete(key);
  },

  store(clip, decision) {
    this.remember(clip.key, decision);
    storage.write(clip.key, decision);
  },

  /** Return the clip's decision, unless there is none or it was taken back. */
  of(clip) {
    const decision = this.byKey.get(clip.key);
    return decision && decision.action !== "undo" ? decision : null;
  },

  /** Decide, or with no action take the decision back. If a file has it, the next file must say so. */
  set(clip, action, now) {
    const earlier = this.byKey.get(clip.key);
    const filed = Boolean(earlier?.filed);
    const time = Math.max(Date.now(), (earlier?.time ?? 0) + 1);
    this.store(clip, action || filed ? { action: action ?? "undo", now, time, filed } : null);
  },

  unsaved() {
    return [...this.byKey.values()].filter((decision) => !decision.saved).length;
  },

  /** Download every decision, one JSON object on each line. */
  save() {
    const decided = data.clips.filter((clip) => this.byKey.has(clip.key));
    if (!decided.length) return notify("There is nothing to save yet. Keep, correct or drop a clip first.");
    const lines = decided.map((clip) => {
      const { action, now, time } = this.byKey.get(clip.key);
      return JSON.stringify({
        clip: clip.name,
        action: action === "undo" && clip.checked ? "keep" : action, // an earlier review's approval stands
        was: clip.label,
        now,
        time: new Date(time).toISOString(),
        part: data.split,
        id: clip.id,
        ...clip.history,
      });
    });
    const url = URL.createObjectURL(new Blob([`${lines.join("\n")}\n`], { type: "application/octet-stream" }));
    element("a", { href: url, download: data.file }).click();
    setTimeout(() => URL.revokeObjectURL(url), 60_000);
    for (const clip of decided) this.store(clip, { ...this.byKey.get(clip.key), saved: true, filed: true });
    notify(`Look for ${data.file} among your downloads, and send it back. It has ${count(lines.length, "clip")}.`);
  },

  /** Add a saved file's decisions. Of two for one clip, the later stays. */
  async open(file) {
    let entries;
    try {
      const lines = (await file.text()).split("\n").filter((line) => line.trim());
      entries = lines.map((line) => checkedEntry(JSON.parse(line.trim())));
    } catch {
      return notify(`${file.name} is not a whole file of corrections. Choose one that Save wrote, such as ${data.file}.`);
    }
    const clips = new Map(data.clips.map((clip) => [`${clip.id} ${tidy(clip.label)}`, clip]));
    let [older, foreign] = [0, 0];
    for (const { id, was, action, now, time } of entries) {
      const clip = clips.get(`${id} ${tidy(was)}`);
      if (!clip) foreign += 1;
      else if (this.byKey.get(clip.key)?.time > time) older += 1;
      else this.store(clip, { action, now, time, saved: true, filed: true });
    }
    const said = [`Took ${count(entries.length - older - foreign, "decision")} from ${file.name}.`];
    if (older) said.push(`For ${count(older, "clip")}, this browser has a later one, which stays.`);
    if (foreign) said.push(`Passed over ${number(foreign)} for clips or transcripts that this page lacks, so keep that file.`);
    notify(said.join(" "));
  },
};

function checkedEntry({ id, was = "", action, now, time }) {
  const texts = action === "correct" ? [id, was, now] : [id, was];
  const isKnown = ["keep", "correct", "drop", "undo"].includes(action) && !Number.isNaN(Date.parse(time));
  if (!isKnown || texts.some((text) => typeof text !== "string")) throw new TypeError("not a correction");
  return { id, was, action, now: action === "correct" ? now : undefined, time: Date.parse(time) };
}
