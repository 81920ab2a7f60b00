// Plays an episode's frames. All that a world wrote is set as text, never as markup.
(() => {
  const part = (id) => document.getElementById(id);
  const { legend, frames, dropped } = JSON.parse(part("player").dataset.playback);
  const [place, play, speed] = ["place", "play", "speed"].map(part);
  const colours = new Map(Object.keys(legend).map((glyph, at) => [glyph, `ink${at % 8}`]));
  let timer = null;

  function made(tag, className, ...children) {
    const element = Object.assign(document.createElement(tag), { className });
    element.append(...children);
    return element;
  }

  function drawn(tag, attributes) {
    const element = document.createElementNS("http://www.w3.org/2000/svg", tag);
    for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
    return element;
  }

  function coloured(text) {
    const pieces = document.createDocumentFragment();
    let plain = "";
    for (const glyph of text) {
      if (colours.has(glyph)) pieces.append(plain, made("b", colours.get(glyph), glyph));
      plain = colours.has(glyph) ? "" : plain + glyph;
    }
    pieces.append(plain);
    return pieces;
  }

  function gauge(name) {
    const points = frames.flatMap((frame, at) => (name in frame.gauges ? [[at, +frame.gauges[name]]] : []));
    const values = points.map(([, value]) => value);
    const low = Math.min(0, ...values);
    const span = Math.max(...values) - low || 1;
    const chart = drawn("svg", { viewBox: `0 -2 ${frames.length - 1 || 1} 34`, preserveAspectRatio: "none" });
    const cursor = drawn("line", { y1: -2, y2: 32 });
    chart.append(drawn("polyline", { points: points.map(([at, y]) => [at, 30 - (30 * (y - low)) / span]).join(" ") }), cursor);
    const number = made("strong", "");
    part("gauges").append(made("div", "", made("span", "small", name), number, chart));
    return (at) => {
      const value = frames[at].gauges[name];
      number.textContent = value === undefined ? "-" : (+value).toLocaleString("en", { maximumFractionDigits: 2 });
      for (const end of ["x1", "x2"]) cursor.setAttribute(end, at);
    };
  }

  const gauges = [...new Set(frames.flatMap((frame) => Object.keys(frame.gauges)))].map(gauge);

  function show() {
    const at = +place.value;
    const more = dropped ? `, and ${dropped} more that were not kept` : "";
    part("count").textContent = `Frame ${frames.length && at + 1} of ${frames.length}${more}`;
    if (!frames.length) return;
    part("screen").replaceChildren(coloured(frames[at].screen));
    part("caption").textContent = frames[at].caption;
    for (const update of gauges) update(at);
  }

  function step() {
    place.stepUp();
    show();
    if (place.value === place.max) run(false);
  }

  function run(on) {
    clearInterval(timer);
    timer = on ? setInterval(step, 1000 / speed.value) : null;
    play.textContent = on ? "Pause" : "Play";
  }

  place.max = Math.max(0, frames.length - 1);
  part("legend").append(...Object.entries(legend).map(([glyph, meaning]) => made("span", "", made("code", "", coloured(glyph)), ` ${meaning}`)));
  const tallest = Math.max(1, ...frames.map((frame) => frame.screen.split("\n").length));
  part("screen").style.height = `${Math.min(tallest, 36) * 1.25}em`;
  play.addEventListener("click", () => {
    if (!timer && place.value === place.max) place.value = 0;
    run(!timer);
    show();
  });
  speed.addEventListener("change", () => run(Boolean(timer)));
  place.addEventListener("input", () => (run(false), show()));
  show();
})();
