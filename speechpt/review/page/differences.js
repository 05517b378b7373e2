// Compare a transcript with a model's text: which words and letters differ, and when each word is spoken.

const UNSPACED = new RegExp(`^[${data.unspaced}]`, "u");
const LETTER = /[^](?:[\u17d2\u1039]\P{M}|\p{M})*/gu; // with its marks, and in Khmer and Burmese its stacked letters
// In other scripts, an element around one letter could break its joins with the next.
const UNJOINED = /^[\p{sc=Latn}\p{sc=Grek}\p{sc=Cyrl}\p{sc=Hebr}\p{sc=Hang}\p{sc=Ethi}\p{sc=Zyyy}\p{sc=Zinh}]+$/u;
const LARGEST_TABLE = 25e6; // pairs of items that are compared
const [LEAD, TAIL] = [0.12, 0.3]; // seconds that are played before a word's first letter, and after its last

/** Split a text into letters and words. Where a script has no spaces, each letter is a word. */
function parse(text) {
  const letters = text.match(LETTER) ?? [];
  const words = [];
  letters.forEach((letter, at) => {
    const last = words.at(-1);
    if (letter === " ") return;
    if (last?.end === at && !UNSPACED.test(letter) && !UNSPACED.test(letters[at - 1])) last.end += 1;
    else words.push({ first: at, end: at + 1 });
  });
  for (const word of words) word.text = letters.slice(word.first, word.end).join("");
  return { letters, words };
}

/** Return a text's code points as a set of 32 bits, so that texts are compared quickly. */
const signature = (text) => Array.from(text.normalize("NFD")).reduce((bits, x) => bits | (1 << x.codePointAt(0)), 0);

function countBits(bits) {
  let total = 0;
  for (; bits; bits &= bits - 1) total += 1;
  return total;
}

/** Align two lists by edit distance. Return, for each item of the first, its partner's index in the second, or -1. */
function align(ours, theirs) {
  const partners = new Int32Array(ours.length).fill(-1);
  const width = theirs.length + 1;
  if (ours.length * width > LARGEST_TABLE) return partners;
  const [PAIR, OURS, THEIRS] = [0, 1, 2];
  const steps = new Uint8Array((ours.length + 1) * width);
  // A substitution costs more than a gap, so that equal items are paired where there is a choice, or else similar ones.
  const [GAP, SUBSTITUTION, LIKENESS] = [20, 30, 8];
  const [ourBits, theirBits] = [ours, theirs].map((items) => items.map(signature));
  const substitution = (x, y) => SUBSTITUTION - Math.round((LIKENESS * countBits(x & y)) / countBits(x | y));
  let above = Int32Array.from({ length: width }, (_, j) => GAP * j);
  for (let i = 1; i <= ours.length; i++) {
    const row = new Int32Array(width).fill(GAP * i);
    for (let j = 1; j < width; j++) {
      const pair = above[j - 1] + (ours[i - 1] === theirs[j - 1] ? 0 : substitution(ourBits[i - 1], theirBits[j - 1]));
      row[j] = Math.min(pair, above[j] + GAP, row[j - 1] + GAP);
      steps[i * width + j] = row[j] === row[j - 1] + GAP ? THEIRS : row[j] === pair ? PAIR : OURS;
    }
    above = row;
  }
  for (let i = ours.length, j = theirs.length; i && j; ) {
    const step = steps[i * width + j];
    if (step === PAIR) partners[--i] = --j;
    else if (step === OURS) i -= 1;
    else j -= 1;
  }
  return partners;
}

/** Return whether each item of `ours` is paired with an equal one. */
function matches(ours, theirs) {
  [ours, theirs] = [ours, theirs].map((items) => items.map(data.ignoresCase ? folded : (item) => item.normalize()));
  const partners = align(ours, theirs);
  return { partners, same: ours.map((item, at) => item === theirs[partners[at]]) };
}

/** Return a word as [text, is it the same] parts: letter by letter, if it is close to the word in its place. */
function wrongLetters(word, other) {
  const letters = parse(word).letters;
  const { same } = matches(letters, parse(other).letters);
  const isClose = 2 * same.filter(Boolean).length > same.length && UNJOINED.test(word);
  return isClose ? letters.map((letter, at) => [letter, same[at]]) : [[word, true]];
}

/** Return the time of each letter. `gaps` has the hundredths of a second between a text's code points. */
function letterTimes(letters, gaps) {
  let [at, time] = [0, 0];
  return letters.map((letter) => {
    const start = time + gaps[at];
    for (const _ of letter) time += gaps[at++];
    return start / 100;
  });
}

/** Give each word the stretch of the clip to play. `times` has each letter's, where it is known. */
function addStretches(words, times, seconds) {
  const known = words.map((word) => times.slice(word.first, word.end).filter((time) => time !== undefined));
  words.forEach((word, at) => {
    const reach = UNSPACED.test(word.text) ? 1 : 0; // one letter alone is too short to recognise
    const own = known.slice(Math.max(0, at - reach), at + reach + 1).flat();
    const before = known.slice(0, Math.max(0, at - reach)).findLast((x) => x.length)?.at(-1);
    const after = known.slice(at + reach + 1).find((x) => x.length)?.[0] ?? seconds;
    word.from = own.length ? Math.max(before ?? 0, own[0] - LEAD) : (before ?? 0);
    word.to = Math.max(own.length ? Math.min(after, own.at(-1) + TAIL) : after, word.from + TAIL);
  });
}

/**
 * Return the words of `text`, compared with those of `other`. `gaps` times the letters of `text`, or with
 * `borrowsTimes` those of `other`.
 */
function compare(text, other, gaps, seconds, borrowsTimes) {
  const [ours, theirs] = [parse(text), parse(other)];
  const words = matches(...[ours, theirs].map((side) => side.words.map((word) => word.text)));
  ours.words.forEach((word, at) => {
    word.differs = !words.same[at];
    word.spaced = ours.letters[word.first - 1] === " ";
    word.parts = word.differs ? wrongLetters(word.text, theirs.words[words.partners[at]]?.text ?? "") : [[word.text, true]];
  });
  if (gaps?.length) {
    const times = letterTimes((borrowsTimes ? theirs : ours).letters, gaps);
    const own = borrowsTimes ? Array.from(matches(ours.letters, theirs.letters).partners, (at) => times[at]) : times;
    addStretches(ours.words, own, seconds);
  }
  return ours.words;
}

/** Write compared words into a paragraph. Those with times are buttons, and take one stop of the Tab key in all. */
function showWords(paragraph, words) {
  const nodes = words.flatMap((word, at) => {
    const parts = word.parts.map(([text, same]) => (same ? text : element("b", {}, text)));
    const node = element(word.differs ? "mark" : "span", { className: "word" }, ...parts);
    if (word.to) {
      Object.assign(node, { tabIndex: at ? -1 : 0, onclick: () => player.play(word.from, word.to) });
      node.setAttribute("role", "button");
      if (word.differs) node.setAttribute("aria-description", "differs");
    }
    return word.spaced ? [" ", node] : [node];
  });
  paragraph.replaceChildren(...(words.length ? nodes : [element("span", { className: "none", lang: "en" }, "No words")]));
}

/** Move between a paragraph's words with the arrows, and play one with Enter. */
function onWordKey(event) {
  const forward = getComputedStyle(event.currentTarget).direction === "rtl" ? "ArrowLeft" : "ArrowRight";
  if (event.key === "Enter") event.target.click();
  else if (event.key === forward) event.target.nextElementSibling?.focus();
  else if (event.key === "ArrowLeft" || event.key === "ArrowRight") event.target.previousElementSibling?.focus();
  else return;
  event.preventDefault();
  event.stopPropagation();
}
