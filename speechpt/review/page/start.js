// The header, the keyboard, and the page's start.

function showView(name) {
  if (name === "overview" && !byId("overview").firstChild) drawOverview();
  for (const id of ["clips", "overview"]) {
    byId(id).hidden = id !== name;
    byId(`show-${id}`).setAttribute("aria-current", id === name ? "page" : "false");
  }
  player.audio.pause();
  window.scrollTo(0, 0);
}

function save() {
  decisions.save();
  view.refresh();
}

const SHORTCUTS = {
  " ": () => player.toggle(),
  k: () => view.keep(),
  c: () => view.edit(),
  d: () => view.drop(),
  u: () => view.undo(),
  arrowleft: () => view.step(-1),
  arrowright: () => view.step(1),
  "/": () => byId("search").focus(),
  "?": () => byId("help").showModal(),
};

function onKey(event) {
  // On a keyboard of another script, a key counts as the Latin letter in its place.
  const key = (/^[ -~]+$/.test(event.key) ? event.key : event.code.replace(/^Key/, "")).toLowerCase();
  const isCommand = event.ctrlKey || event.metaKey;
  if (isCommand && !event.altKey && key === "s") {
    event.preventDefault();
    return save();
  }
  if (event.target === byId("search") && key === "enter" && !event.isComposing && view.clip) return view.go(view.clip);
  if (isCommand || event.altKey || !byId("use-keys").checked || !view.clip || byId("clips").hidden) return;
  if (event.target.closest(key === " " ? "input, textarea, select, dialog, button" : "input, textarea, select, dialog")) return;
  if (!Object.hasOwn(SHORTCUTS, key)) return;
  event.preventDefault();
  if (!event.repeat || key.startsWith("arrow")) SHORTCUTS[key](); // a held key must not approve clips unheard
}

function start() {
  storage.write("works", true);
  decisions.load();
  for (const id of ["use-keys", "autoplay"]) {
    byId(id).checked = storage.read(id) ?? byId(id).checked;
    byId(id).onchange = () => storage.write(id, byId(id).checked);
  }
  const clicks = {
    "show-clips": () => showView("clips"),
    "show-overview": () => showView("overview"),
    "show-help": () => byId("help").showModal(),
    "close-help": () => byId("help").close(),
    dismiss: () => (byId("notice").hidden = true),
    open: () => byId("file").click(),
    save,
  };
  for (const [id, action] of Object.entries(clicks)) byId(id).onclick = action;
  byId("file").onchange = async ({ target }) => {
    await decisions.open(target.files[0]);
    target.value = ""; // so that the same file can be chosen again
    view.open(view.clip);
  };
  addEventListener("keydown", onKey);
  addEventListener("storage", ({ key }) => {
    const clip = data.clips.find((clip) => storage.name(clip.key) === key); // which another tab has decided
    if (!clip) return;
    decisions.remember(clip.key, storage.read(clip.key));
    if (clip === view.clip) view.resetEditor();
    view.refresh();
    list.show();
  });
  addEventListener("beforeunload", (event) => {
    if (!storage.works && decisions.unsaved()) event.preventDefault();
  });

  player.start();
  view.start();
  list.start();
  byId("waiting").hidden = true;
  showView("clips");
  const last = storage.read(data.key);
  view.open(list.clips.find((clip) => clip.key === last) ?? list.clips[0]);
}

start();
