// Keeps a page up to date while a search runs, by swapping its <main> whenever the archive has changed.
// Only pages marked data-live are swapped, so forms and traces stay as they are. So does a page with selected text.
const POLL_MILLISECONDS = 2000;
const SCROLLING_BOXES = ".scroll, pre";

const activity = document.getElementById("state");
let shownVersion = document.body.dataset.version;

async function refresh() {
  const latest = await (await fetch("/version")).json();
  activity.textContent = latest.state;

  const main = document.querySelector("main");
  const hasSelection = String(getSelection()) !== "";
  if (latest.version === shownVersion || !main.hasAttribute("data-live") || hasSelection) return;

  const html = await (await fetch(location.href)).text();
  const page = new DOMParser().parseFromString(html, "text/html");
  shownVersion = page.body.dataset.version;
  const newMain = page.querySelector("main");
  if (newMain.textContent !== main.textContent) swap(main, newMain);
}

// Replaces the content, and keeps what the reader has unfolded and where they have scrolled to.
function swap(oldMain, newMain) {
  const newFolds = newMain.querySelectorAll("details");
  oldMain.querySelectorAll("details").forEach((fold, index) => newFolds[index]?.toggleAttribute("open", fold.open));
  const offsets = [...oldMain.querySelectorAll(SCROLLING_BOXES)].map((box) => [box.scrollLeft, box.scrollTop]);
  oldMain.replaceWith(newMain);
  newMain.querySelectorAll(SCROLLING_BOXES).forEach((box, index) => box.scrollTo(...(offsets[index] ?? [0, 0])));
}

async function poll() {
  try {
    if (!document.hidden) await refresh();
  } catch {
    activity.textContent = "The viewer has stopped.";
  }
  setTimeout(poll, POLL_MILLISECONDS);
}

setTimeout(poll, POLL_MILLISECONDS / 2);

// On the SQL page, Ctrl-Enter runs the query.
document.querySelector("textarea")?.addEventListener("keydown", (event) => {
  if (event.key === "Enter" && (event.ctrlKey || event.metaKey)) event.target.form.requestSubmit();
});
