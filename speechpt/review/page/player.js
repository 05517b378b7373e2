// Play the open clip, or a stretch of it, and draw its waveform.

const soundOf = (clip) => byId(`sound-${clip.row}`);

const player = {
  audio: byId("audio"),
  canvas: byId("wave"),
  clip: null,
  samples: null,
  bars: [], // the waveform's peaks, at the canvas's present width
  stretch: null, // [from, to] in seconds, while one word is playing

  /** Open a clip, which may have no sound. A clip's sound is decoded only now, so the page opens quickly. */
  async load(clip) {
    this.audio.pause();
    const sound = clip && soundOf(clip)?.textContent;
    Object.assign(this, { clip: sound ? clip : null, samples: null, bars: [], stretch: null });
    byId("player").hidden = !sound;
    if (!sound) return;
    this.audio.src = `data:audio/mpeg;base64,${sound}`;
    this.draw();
    const bytes = Uint8Array.from(atob(sound), (character) => character.charCodeAt(0));
    const decoded = await new OfflineAudioContext(1, 1, 44100).decodeAudioData(bytes.buffer);
    if (this.clip !== clip) return;
    this.samples = decoded.getChannelData(0);
    this.draw();
  },

  play(from, to) {
    if (!this.clip) return;
    this.stretch = to ? [from, to] : null;
    if (from !== undefined) this.audio.currentTime = from;
    this.audio.play().catch((error) => {
      if (error.name === "NotSupportedError") notify("This browser cannot play the clips. Try another one.");
    });
  },

  /** Pause, or play on. After one word, play the clip from its start. */
  toggle() {
    if (this.audio.paused) this.play(this.stretch ? 0 : undefined);
    else this.audio.pause();
  },

  /** Runs for each frame while the sound plays: `timeupdate` comes too rarely to end a word. */
  follow() {
    if (this.stretch && this.audio.currentTime >= this.stretch[1]) this.audio.pause();
    this.draw();
    if (!this.audio.paused) requestAnimationFrame(() => this.follow());
  },

  peaks(bars) {
    if (this.samples && this.bars.length !== bars) {
      const size = this.samples.length / bars;
      const peak = (bar) => this.samples.subarray(bar * size, (bar + 1) * size).reduce((a, x) => Math.max(a, Math.abs(x)), 0);
      this.bars = Array.from({ length: bars }, (_, bar) => peak(bar));
    }
    return this.bars;
  },

  draw() {
    const { clientWidth: width, clientHeight: height } = this.canvas;
    if (!this.clip || !width) return;
    Object.assign(this.canvas, { width: width * devicePixelRatio, height: height * devicePixelRatio });
    const pen = this.canvas.getContext("2d");
    const style = getComputedStyle(this.canvas);
    const [played, unplayed] = ["--accent", "--wave"].map((name) => style.getPropertyValue(name));
    const [from, to] = this.stretch ?? [0, this.audio.ended ? 0 : this.audio.currentTime];
    const STEP = 3;
    pen.scale(devicePixelRatio, devicePixelRatio);
    this.peaks(Math.floor(width / STEP)).forEach((peak, bar, bars) => {
      const time = ((bar + 0.5) / bars.length) * this.clip.seconds;
      const size = Math.max(1.5, Math.min(1, peak) ** 0.8 * height);
      pen.fillStyle = time >= from && time <= to ? played : unplayed;
      pen.fillRect(bar * STEP, (height - size) / 2, STEP - 1, size);
    });
  },

  start() {
    const showState = () => {
      byId("play").setAttribute("aria-label", this.audio.paused ? "Play" : "Pause");
      byId("play").classList.toggle("playing", !this.audio.paused);
      this.follow();
    };
    for (const name of ["play", "pause", "emptied"]) this.audio.addEventListener(name, showState);
    byId("play").onclick = () => this.toggle();
    byId("slow").onclick = () => {
      const slow = this.audio.defaultPlaybackRate === 1;
      this.audio.defaultPlaybackRate = this.audio.playbackRate = slow ? 0.7 : 1;
      byId("slow").setAttribute("aria-pressed", slow);
    };
    this.canvas.onclick = (event) => this.play((event.offsetX / this.canvas.clientWidth) * this.clip.seconds);
    new ResizeObserver(() => this.draw()).observe(this.canvas);
  },
};
