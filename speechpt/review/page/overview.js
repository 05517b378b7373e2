// The overview: the corpus in numbers, the model's errors, and its run.

const MOST_SPEAKERS = 200; // in the table

function drawn(tag, attributes, ...children) {
  const made = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) made.setAttribute(name, value);
  made.append(...children);
  return made;
}

const section = (title, className, ...children) =>
  element("section", { className: `card ${className}` }, element("h2", {}, title), ...children);
const hint = (text) => element("p", { className: "hint" }, text);
const bullets = (lines) => element("ul", {}, ...lines.map((line) => element("li", {}, line)));

/** Make a button that shows the clips which some filters choose. */
function finder(filters, className, ...children) {
  const onclick = () => {
    showView("clips");
    list.reset(filters);
    byId("clip").focus();
  };
  return element("button", { className, onclick }, ...children);
}

function table(headings, rows) {
  const head = element("tr", {}, ...headings.map((text) => element("th", { scope: "col" }, text)));
  const body = rows.map((cells) => element("tr", {}, ...cells.map((cell) => element("td", {}, cell))));
  return element("div", { className: "scrolls" }, element("table", {}, element("thead", {}, head), element("tbody", {}, ...body)));
}

function tiles() {
  const { clips, seconds, wer, cer, wer_interval, cer_interval, toneless_cer } = data.totals;
  const interval = (ends) => (ends ? `95% interval: ${ends.map((end) => percent(end)).join("\u00a0to\u00a0")}` : "");
  const range = (ends) => (data.flatters ? "on clips that it was trained on" : interval(ends));
  const facts = [
    ["Speech", duration(seconds), count(clips, "clip")],
    ["Speakers", data.speakers.length ? number(data.speakers.length) : "–", data.speakers.length ? "" : "not known"],
    ["Word errors", percent(wer), range(wer_interval)],
    ["Letter errors", percent(cer), range(cer_interval)],
  ];
  if (toneless_cer !== undefined) facts.push(["Without tone marks", percent(toneless_cer), "of letters are wrong"]);
  const tile = ([name, value, detail]) =>
    element("div", { className: "card" }, element("dt", {}, name), element("dd", {}, value), element("dd", { className: "hint" }, detail));
  return element("dl", { className: "tiles" }, ...facts.map(tile));
}

/** Return round values that cover a range. */
function ticks(low, high) {
  const rough = (high - low || Math.abs(high) || 1) / 4;
  const power = 10 ** Math.floor(Math.log10(rough));
  const step = power * [1, 2, 5, 10].find((factor) => factor * power >= rough);
  const [first, last] = [Math.floor(low / step), Math.ceil(high / step)];
  return Array.from({ length: Math.max(2, last - first + 1) }, (_, at) => Number(((first + at) * step).toPrecision(6)));
}

/** Draw axes around the shapes that `shapes` makes from the functions which place an x and a y. */
function chart(description, xTicks, yTicks, xName, shapes) {
  const [LEFT, RIGHT, TOP, BOTTOM] = [46, 384, 10, 170];
  const scale = (marks, from, to) => (value) => from + ((value - marks[0]) / (marks.at(-1) - marks[0])) * (to - from);
  const [x, y] = [scale(xTicks, LEFT, RIGHT), scale(yTicks, BOTTOM, TOP)];
  const label = (value) => value.toLocaleString("en", { notation: "compact", maximumSignificantDigits: 3 });
  return drawn(
    "svg",
    { viewBox: "0 0 400 210", class: "chart", role: "img", "aria-label": description },
    ...yTicks.map((value) => drawn("line", { x1: LEFT, x2: RIGHT, y1: y(value), y2: y(value) })),
    ...yTicks.map((value) => drawn("text", { x: LEFT - 8, y: y(value) + 4, "text-anchor": "end" }, label(value))),
    ...xTicks.map((value) => drawn("text", { x: x(value), y: BOTTOM + 17, "text-anchor": "middle" }, label(value))),
    drawn("text", { x: (LEFT + RIGHT) / 2, y: BOTTOM + 35, "text-anchor": "middle" }, xName),
    ...shapes(x, y),
  );
}

function lengths() {
  const { edges, counts, shortest, median, longest } = data.lengths;
  const said = `From ${duration(shortest)} to ${duration(longest)}. Half of the clips are under ${duration(median)}.`;
  const bars = (x, y) =>
    counts.map((clips, at) => {
      const width = Math.max(1, x(edges[at + 1]) - x(edges[at]) - 1);
      return drawn("rect", { x: x(edges[at]), y: y(clips), width, height: y(0) - y(clips) }, drawn("title", {}, count(clips, "clip")));
    });
  return section("Lengths", "", hint(said), chart(said, ticks(0, longest), ticks(0, Math.max(4, ...counts)), "seconds", bars));
}

function curve({ title, lines }) {
  const values = (axis) => lines.flatMap((line) => line.points.map((point) => point[axis]));
  const ends = lines.map(({ name, points }) => `${name} goes from ${number(points[0][1], 1)} to ${number(points.at(-1)[1], 1)}`);
  const shapes = (x, y) =>
    lines.flatMap(({ points }, at) => [
      drawn("polyline", { class: `line-${at}`, points: points.map(([a, b]) => `${x(a)},${y(b)}`).join(" ") }),
      ...(points.length < 30 ? points : []).map(([a, b]) => drawn("circle", { class: `line-${at}`, cx: x(a), cy: y(b), r: 2 })),
    ]);
  const legend = lines.map(({ name }, at) => element("span", { className: `key line-${at}` }, name));
  const axes = [0, 1].map((axis) => ticks(0, Math.max(...values(axis))));
  return element("figure", {}, element("figcaption", {}, element("b", {}, title), ...legend), chart(ends.join("; "), ...axes, "updates", shapes));
}

function run({ name, curves, findings }) {
  const heading = element("span", {}, "Training: ", isolated(name));
  const found = findings.length ? bullets(findings) : hint("Its log shows nothing wrong.");
  return section(heading, "whole", found, element("div", { className: "curves" }, ...curves.map(curve)));
}

function speakers() {
  const worst = data.speakers.filter((speaker) => speaker.cer !== null).sort((a, b) => b.cer - a.cer);
  const rows = worst.slice(0, MOST_SPEAKERS).map((speaker) => [
    finder({ speaker: speaker.name }, "link", isolated(speaker.name)),
    duration(speaker.seconds),
    percent(speaker.wer),
    percent(speaker.cer),
    ...(data.against ? [percent(speaker.other_cer)] : []),
  ]);
  const headings = ["Speaker", "Speech", "Word errors", "Letter errors", ...(data.against ? ["Other model's letter errors"] : [])];
  const which = worst.length > MOST_SPEAKERS ? `The ${MOST_SPEAKERS} with the most errors.` : "The most errors come first.";
  return section("Speakers", "", hint(which), table(headings, rows));
}

function alphabet() {
  const key = ({ letter, times, name, rare }) => {
    const parts = [element("bdi", {}, visible(letter)), element("small", {}, number(times))];
    const button = finder({ search: letter }, rare ? "letter rare" : "letter", ...parts);
    button.title = name;
    button.setAttribute("aria-label", `${letter}, ${name}, ${count(times, "time")}${rare ? ", rare" : ""}`);
    return button;
  };
  const { letters, size } = data.alphabet;
  const some = size > letters.length ? `, of which these are the commonest and the rarest` : "";
  const rare = letters.some((letter) => letter.rare) ? " The marked ones are rare, and may be slips." : "";
  const keys = element("div", { className: "alphabet", translate: false }, ...letters.map(key));
  return section("Alphabet", "whole", hint(`${count(size, "letter")}${some}.${rare} Press one to find its clips.`), keys);
}

function confusions(title, pairs) {
  const rows = pairs.map(([said, heard, times]) => [finder({ search: said }, "link", isolated(visible(said))), isolated(visible(heard)), number(times)]);
  return section(title, "confusions", rows.length ? table(["Transcript", "The model hears", "Times"], rows) : hint("None."));
}

function drawOverview() {
  const cards = [
    tiles(),
    data.comparison.length && section("The two models", "whole", bullets(data.comparison)),
    section("About this page", "whole", bullets(data.notes)),
    data.speakers.length && speakers(),
    lengths(),
    confusions("Confused letters", data.totals.letter_confusions),
    confusions("Confused words", data.totals.confusions),
    alphabet(),
    data.run && run(data.run),
  ];
  byId("overview").replaceChildren(...cards.filter(Boolean));
}
