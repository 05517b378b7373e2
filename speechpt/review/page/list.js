// The list of clips, with its search, filters and order. Only one page of it is in the document at a time.

const PAGE = 50;
const STATES = { keep: "Kept", correct: "Corrected", drop: "Dropped", earlier: "Checked earlier", open: "Not checked" };
const FILTERS = ["search", "speaker", "showing", "order"];

const stateOf = (clip) => decisions.of(clip)?.action ?? (clip.checked ? "earlier" : "open");
const textOf = (clip) => decisions.of(clip)?.now ?? clip.label;

const list = {
  clips: [],
  first: 0, // of the page that is shown

  /** Choose the clips. A decision does not call this, so a clip stays in the list while it is being worked on. */
  filter() {
    const [search, speaker, showing, order] = FILTERS.map((id) => byId(id).value);
    const wanted = folded(tidy(search)).normalize("NFD"); // so that a tone mark is found on any letter
    const has = (text) => text && folded(text).normalize("NFD").includes(wanted);
    this.clips = data.clips.filter(
      (clip) =>
        (!speaker || clip.speaker === speaker) &&
        (!showing || (showing === "sound" ? soundOf(clip) : stateOf(clip) === showing)) &&
        (!wanted || [clip.label, decisions.of(clip)?.now, clip.heard, clip.other, clip.name].some(has)),
    );
    if (order === "row") this.clips.sort((a, b) => a.row - b.row);
    if (order === "apart") this.clips.sort((a, b) => b.apart - a.apart);
  },

  /** Show the page that starts at `first`. */
  show(first = this.first) {
    const shown = this.clips.slice(first, first + PAGE);
    this.first = first;
    byId("list").replaceChildren(...shown.map((clip, at) => element("li", {}, this.item(clip, first + at + 1))));
    const range = `${number(first + 1)}–${number(first + shown.length)} of ${number(this.clips.length)}`;
    byId("range").textContent = shown.length ? range : "No clips";
    byId("earlier").disabled = !first;
    byId("later").disabled = first + PAGE >= this.clips.length;
  },

  item(clip, place) {
    const state = stateOf(clip);
    const details = [clip.speaker && isolated(clip.speaker), duration(clip.seconds), !soundOf(clip) && "no sound"];
    const meter = element("span", { className: "meter" }, element("span"));
    meter.firstChild.style.width = `${Math.min(100, (100 * (clip.score ?? 0)) / data.highScore)}%`;
    const button = element(
      "button",
      { className: `item ${state}`, tabIndex: clip === view.clip || place === this.first + 1 ? 0 : -1 },
      element("span", { className: "place" }, number(place)),
      element("span", { className: "line", dir: "auto", translate: false }, textOf(clip).slice(0, 200) || "…"),
      element("span", { className: "details" }, ...details.filter(Boolean).map((x) => element("span", {}, x))),
      state === "open" ? meter : element("span", { className: `chip ${state}` }, STATES[state]),
    );
    button.onclick = () => view.go(clip);
    if (clip === view.clip) button.setAttribute("aria-current", "true");
    return button;
  },

  /** Show the open clip's page, and scroll the list, but not the window, to it. */
  reveal(clip) {
    this.show(Math.max(0, Math.floor(this.clips.indexOf(clip) / PAGE) * PAGE));
    const [box, item] = [byId("list"), byId("list").querySelector("[aria-current]")];
    if (!item) return;
    const lowest = item.offsetTop + 2 * item.offsetHeight - box.clientHeight;
    box.scrollTop = Math.min(Math.max(box.scrollTop, lowest), item.offsetTop);
  },

  /** Apply the filters, after setting those that are given and clearing the others. */
  reset(values = {}) {
    for (const id of ["search", "speaker", "showing"]) byId(id).value = values[id] ?? "";
    this.changed();
  },

  changed() {
    this.filter();
    view.open(this.clips[0]);
    announce(count(this.clips.length, "clip"));
  },

  start() {
    const speakers = data.speakers.map(({ name }) => element("option", { value: name }, name));
    speakers.forEach((option) => byId("speaker").append(option));
    byId("speaker").hidden = !speakers.length;
    if (!data.against) byId("order").querySelector("[value=apart]").remove();
    for (const id of FILTERS) byId(id).oninput = () => this.changed();
    byId("reset").onclick = () => this.reset();
    for (const [id, step] of [["earlier", -PAGE], ["later", PAGE]]) {
      byId(id).onclick = () => {
        this.show(this.first + step);
        byId("list").scrollTop = 0;
      };
    }
    byId("list").onkeydown = (event) => {
      const side = { ArrowUp: "previousSibling", ArrowDown: "nextSibling" }[event.key];
      if (!side) return;
      event.preventDefault();
      event.target.closest("li")?.[side]?.firstChild.focus();
    };
    this.filter();
  },
};
