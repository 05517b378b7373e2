// What every part of the page uses. Users' text enters the page only as text nodes and attribute values.
"use strict";

const byId = (id) => document.getElementById(id);
const data = JSON.parse(byId("data").textContent);

/** Make an element. A child that is a string becomes a text node. */
function element(tag, properties = {}, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children.filter((child) => child || child === 0));
  return made;
}

/** Set users' text apart, so that its direction does not affect what is around it. */
const isolated = (text) => element("bdi", { translate: false }, text);

const number = (value, digits = 0) =>
  value.toLocaleString("en", { minimumFractionDigits: digits, maximumFractionDigits: digits });
const count = (value, noun) => `${number(value)} ${noun}${value === 1 ? "" : "s"}`;
const percent = (value) => (value === null ? "–" : `${number(value, 1)}%`);
const tidy = (text) => text.normalize("NFC").replace(/\s+/g, " ").trim();
const folded = (text) => text.normalize("NFC").toLowerCase();

/** Put a dotted circle under a mark that has no letter. */
const visible = (letter) => (/^\p{M}/u.test(letter) ? `◌${letter}` : letter);

function duration(seconds) {
  if (seconds >= 3600) return `${number(seconds / 3600, 1)}\u00a0hours`;
  return seconds >= 60 ? `${number(seconds / 60, 1)}\u00a0min` : `${number(seconds, 1)}\u00a0s`;
}

/** Tell a screen reader. */
function announce(text) {
  byId("spoken").textContent = text;
}

/** Tell everyone. */
function notify(text) {
  byId("notice-text").textContent = text;
  byId("notice").hidden = false;
  announce(text);
}

/** The browser's storage, which may be full or switched off. */
const storage = {
  works: true,
  name: (key) => `speechpt review ${key}`,
  read(key) {
    try {
      return JSON.parse(localStorage.getItem(this.name(key)));
    } catch {
      return null;
    }
  },
  write(key, value) {
    try {
      if (value === null) localStorage.removeItem(this.name(key));
      else localStorage.setItem(this.name(key), JSON.stringify(value));
    } catch {
      this.works = false;
      byId("no-storage").hidden = false;
    }
  },
};
