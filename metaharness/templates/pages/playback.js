// Plays the frames that a world recorded. Everything that the world wrote is set as text, never as markup.
(() => {
  const COLOUR_COUNT = 8; // viewer.css has the classes ink0 to ink7
  const MAX_SCREEN_LINES = 36;
  const LINE_HEIGHT = 1.25; // em, as in viewer.css
  const GAUGE_HEIGHT = 30;

  const byId = (id) => document.getElementById(id);
  const { legend, frames, dropped } = JSON.parse(byId("player").dataset.playback);
  const slider = byId("place");
  const playButton = byId("play");
  const speedMenu = byId("speed");
  const colourClasses = new Map(Object.keys(legend).map((glyph, index) => [glyph, `ink${index % COLOUR_COUNT}`]));
  let timer = null;

  function htmlElement(tag, className, ...children) {
    const element = document.createElement(tag);
    element.className = className;
    element.append(...children);
    return element;
  }

  function svgElement(tag, attributes) {
    const element = document.createElementNS("http://www.w3.org/2000/svg", tag);
    for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
    return element;
  }

  // Returns the text with each glyph of the legend in its colour.
  function coloured(text) {
    const fragment = document.createDocumentFragment();
    let plainText = "";
    for (const glyph of text) {
      if (colourClasses.has(glyph)) {
        fragment.append(plainText, htmlElement("b", colourClasses.get(glyph), glyph));
        plainText = "";
      } else {
        plainText += glyph;
      }
    }
    fragment.append(plainText);
    return fragment;
  }

  // Adds a tile with a gauge's value and its chart over time. Returns a function that moves the tile to a frame.
  function addGauge(name) {
    const samples = [];
    frames.forEach((frame, index) => {
      if (name in frame.gauges) samples.push({ index, value: Number(frame.gauges[name]) });
    });
    const values = samples.map((sample) => sample.value);
    const lowest = Math.min(0, ...values);
    const range = Math.max(...values) - lowest || 1;
    const points = samples.map(({ index, value }) => [index, GAUGE_HEIGHT * (1 - (value - lowest) / range)]);

    const width = frames.length - 1 || 1;
    const chart = svgElement("svg", { viewBox: `0 -2 ${width} ${GAUGE_HEIGHT + 4}`, preserveAspectRatio: "none" });
    const cursor = svgElement("line", { y1: -2, y2: GAUGE_HEIGHT + 2 });
    chart.append(svgElement("polyline", { points: points.join(" ") }), cursor);
    const reading = htmlElement("strong", "");
    byId("gauges").append(htmlElement("div", "", htmlElement("span", "small", name), reading, chart));

    return (index) => {
      const value = frames[index].gauges[name];
      reading.textContent = value === undefined ? "-" : Number(value).toLocaleString("en", { maximumFractionDigits: 2 });
      cursor.setAttribute("x1", index);
      cursor.setAttribute("x2", index);
    };
  }

  const gaugeNames = new Set(frames.flatMap((frame) => Object.keys(frame.gauges)));
  const gaugeUpdaters = [...gaugeNames].map(addGauge);

  function showFrame() {
    const index = Number(slider.value);
    const frameNumber = frames.length ? index + 1 : 0;
    const droppedNote = dropped ? `, and ${dropped} more that were not kept` : "";
    byId("count").textContent = `Frame ${frameNumber} of ${frames.length}${droppedNote}`;
    if (!frames.length) return;
    byId("screen").replaceChildren(coloured(frames[index].screen));
    byId("caption").textContent = frames[index].caption;
    for (const update of gaugeUpdaters) update(index);
  }

  function advance() {
    slider.stepUp();
    showFrame();
    if (slider.value === slider.max) setPlaying(false);
  }

  function setPlaying(isPlaying) {
    clearInterval(timer);
    timer = isPlaying ? setInterval(advance, 1000 / speedMenu.value) : null;
    playButton.textContent = isPlaying ? "Pause" : "Play";
  }

  for (const [glyph, meaning] of Object.entries(legend)) {
    byId("legend").append(htmlElement("span", "", htmlElement("code", "", coloured(glyph)), ` ${meaning}`));
  }
  // The screen is as tall as the tallest frame, so that the page does not jump while it plays.
  const mostLines = Math.max(1, ...frames.map((frame) => frame.screen.split("\n").length));
  byId("screen").style.height = `${Math.min(mostLines, MAX_SCREEN_LINES) * LINE_HEIGHT}em`;
  slider.max = Math.max(0, frames.length - 1);

  playButton.addEventListener("click", () => {
    const wasPlaying = timer !== null;
    if (!wasPlaying && slider.value === slider.max) slider.value = 0;
    setPlaying(!wasPlaying);
    showFrame();
  });
  speedMenu.addEventListener("change", () => setPlaying(timer !== null));
  slider.addEventListener("input", () => {
    setPlaying(false);
    showFrame();
  });
  showFrame();
})();
