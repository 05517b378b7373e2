// The open clip: its texts, the editor, and keeping, correcting or dropping it.

const view = {
  clip: null,
  editor: byId("correction"),
  undoable: [], // [clip, its decision before], the latest last
  hasTyped: false, // since the editor was opened

  open(clip) {
    this.clip = clip;
    byId("clip").hidden = !clip;
    byId("nothing").hidden = Boolean(clip);
    player.load(clip);
    if (clip) {
      storage.write(data.key, clip.key);
      this.showTexts();
      this.resetEditor();
    }
    this.refresh();
    list.reveal(clip);
  },

  /** Open a clip at the user's request, and move the focus there, so that the keys work. */
  go(clip, said = "") {
    this.open(clip);
    byId("clip").focus({ preventScroll: true });
    window.scrollTo(0, 0);
    announce(`${said} ${byId("position").textContent}. ${STATES[stateOf(clip)]}. ${textOf(clip)}`);
    if (byId("autoplay").checked) player.play();
  },

  step(by, said = "") {
    const clip = list.clips[list.clips.indexOf(this.clip) + by];
    if (clip) return this.go(clip, said);
    if (!said) return;
    this.open(this.clip);
    byId("clip").focus();
    notify(`${said} That was the last clip of this list. Press Save when you have finished.`);
  },

  showTexts() {
    const clip = this.clip;
    const stretch = `${number(clip.start ?? 0, 1)}–${number((clip.start ?? 0) + clip.seconds, 1)}\u00a0s`;
    const facts = [clip.speaker && isolated(clip.speaker), isolated(clip.name.replace(/#start=\d+[^#/]*$/, ""))];
    facts.push(clip.start === undefined ? duration(clip.seconds) : stretch);
    facts.push(clip.remark ?? `misfit\u00a0${number(clip.score, 2)}`);
    byId("about").replaceChildren(...facts.filter(Boolean).map((fact) => element("span", {}, fact)));
    byId("position").textContent = `Clip ${number(list.clips.indexOf(clip) + 1)} of ${number(list.clips.length)}`;
    byId("previous").disabled = clip === list.clips[0];
    byId("next").disabled = clip === list.clips.at(-1);
    byId("label-title").textContent = clip.history?.by_model ? "Transcript, written by a model" : "Transcript";
    const model = data.against ? isolated(data.model) : "The model";
    byId("heard-title").replaceChildren(model, clip.how ? ` hears, ${clip.how}` : " hears");
    byId("silent").textContent = soundOf(clip) ? "" : "This clip's sound is not in the page, to keep the file small.";
    byId("word-hint").hidden = !soundOf(clip);
    showWords(byId("label"), compare(clip.label, clip.heard, clip.gaps, clip.seconds, true));
    showWords(byId("heard"), compare(clip.heard, clip.label, clip.gaps, clip.seconds));
    if (data.against) showWords(byId("other"), compare(clip.other, clip.label, clip.otherGaps, clip.seconds));
  },

  /** Show all that depends on the decisions. */
  refresh() {
    const checked = data.clips.filter((clip) => stateOf(clip) !== "open").length;
    const unsaved = decisions.unsaved();
    byId("progress").textContent = `${number(checked)} of ${number(data.clips.length)} checked`;
    byId("unsaved").textContent = unsaved ? `${number(unsaved)} not yet in a file` : "";
    if (!this.clip) return;
    const state = stateOf(this.clip);
    Object.assign(byId("state"), { className: `chip ${state}`, textContent: STATES[state] });
    byId("clear").hidden = !decisions.of(this.clip);
    byId("undo").disabled = !this.undoable.length;
    byId("keep-name").textContent = state === "correct" ? "Done" : "Keep";
    byId("keep-key").textContent = document.activeElement === this.editor ? "Enter" : "K";
    byId("clip").dataset.state = state;
  },

  resetEditor() {
    this.hasTyped = false;
    this.editor.value = textOf(this.clip);
    byId("editor").hidden = stateOf(this.clip) !== "correct";
    this.fitEditor();
  },

  fitEditor() {
    this.editor.style.height = "auto";
    this.editor.style.height = `${this.editor.scrollHeight + 4}px`;
    const text = this.editor.value;
    byId("editor-hint").textContent = !tidy(text)
      ? "Type what is said, or drop the clip."
      : /\p{Nd}/u.test(text) && !/\p{Nd}/u.test(this.clip.label)
        ? "Write numbers in words, as they are spoken."
        : "";
  },

  decide(action, now) {
    this.undoable.push([this.clip, decisions.of(this.clip)]);
    decisions.set(this.clip, action, now);
  },

  /** Keep the transcript, or the correction that has been typed. */
  keep() {
    if (!byId("editor").hidden && !tidy(this.editor.value) && this.clip.label) {
      this.editor.focus();
      return announce(byId("editor-hint").textContent);
    }
    if (stateOf(this.clip) !== "correct") this.decide("keep");
    this.step(1, `${STATES[stateOf(this.clip)]}.`);
  },

  drop() {
    this.decide("drop");
    this.step(1, "Dropped.");
  },

  edit() {
    byId("editor").hidden = false;
    this.fitEditor();
    this.editor.focus();
    byId("editor").scrollIntoView({ block: "nearest" });
  },

  /** Every keystroke is stored, so that a closed tab loses nothing. One Undo takes back all of them. */
  typed() {
    const text = tidy(this.editor.value);
    const change = text && text !== tidy(this.clip.label) ? ["correct", text] : [null];
    if (this.hasTyped) decisions.set(this.clip, ...change);
    else this.decide(...change);
    this.hasTyped = true;
    this.fitEditor();
    this.refresh();
    list.show();
  },

  insert(letter) {
    this.editor.focus();
    this.editor.setRangeText(letter, this.editor.selectionStart, this.editor.selectionEnd, "end");
    this.typed();
  },

  undo() {
    if (!this.undoable.length) return;
    const [clip, before] = this.undoable.pop();
    decisions.set(clip, before?.action, before?.now);
    if (!list.clips.includes(clip)) list.reset();
    this.go(clip, "Undone.");
  },

  onEditorKey(event) {
    if (event.isComposing || event.keyCode === 229) return; // the key belongs to an input method
    const letter = event.altKey && !event.ctrlKey && data.palette[/^Digit(\d)$/.exec(event.code)?.[1] - 1];
    if (letter) this.insert(letter);
    else if (event.key === "Enter" && (event.ctrlKey || event.metaKey)) player.toggle();
    else if (event.key === "Enter") this.keep();
    else if (event.key === "Escape") byId("clip").focus({ preventScroll: true });
    else return;
    event.preventDefault();
  },

  start() {
    const clicks = {
      keep: () => this.keep(),
      correct: () => this.edit(),
      drop: () => this.drop(),
      undo: () => this.undo(),
      previous: () => this.step(-1),
      next: () => this.step(1),
      clear: () => {
        this.decide(null);
        this.go(this.clip, "Cleared.");
      },
      "take-heard": () => {
        this.hasTyped = false;
        this.editor.select();
        this.insert(this.clip.heard);
      },
    };
    for (const [id, action] of Object.entries(clicks)) byId(id).onclick = action;
    for (const id of ["label", "heard", "other"]) byId(id).onkeydown = onWordKey;
    for (const id of ["label", "heard", "other", "correction"]) byId(id).lang = data.language;
    this.editor.oninput = () => this.typed();
    this.editor.onfocus = this.editor.onblur = () => this.refresh();
    byId("take-heard").hidden = data.heldOut; // a reference that is copied from the model flatters it
    this.editor.onkeydown = (event) => this.onEditorKey(event);
    data.palette.forEach((letter, at) => {
      const key = element("button", { onclick: () => this.insert(letter) }, visible(letter));
      key.onmousedown = (event) => event.preventDefault(); // or a phone's keyboard would close
      if (at < 9) key.dataset.key = at + 1;
      if (at < 9) key.title = `Alt+${at + 1}`;
      byId("letters").append(key);
    });
    if (!data.against) return;
    byId("second").hidden = false;
    byId("other-title").replaceChildren(isolated(data.against), " hears");
  },
};
