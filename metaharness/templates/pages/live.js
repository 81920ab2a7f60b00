// Swaps the page's content when the archive has changed. Forms, traces and whatever is selected are left alone.
const state = document.getElementById("state");
let version = document.body.dataset.version;

async function refresh() {
  const now = await (await fetch("/version")).json();
  state.textContent = now.state;
  const main = document.querySelector("main");
  if (now.version === version || !main.hasAttribute("data-live") || String(getSelection())) return;
  const page = new DOMParser().parseFromString(await (await fetch(location.href)).text(), "text/html");
  const fresh = page.querySelector("main");
  version = page.body.dataset.version;
  if (fresh.textContent === main.textContent) return;
  const scrolls = [...main.querySelectorAll(".scroll, pre")].map((box) => [box.scrollLeft, box.scrollTop]);
  const folds = fresh.querySelectorAll("details");
  main.querySelectorAll("details").forEach((fold, place) => folds[place]?.toggleAttribute("open", fold.open));
  main.replaceWith(fresh);
  fresh.querySelectorAll(".scroll, pre").forEach((box, place) => box.scrollTo(...(scrolls[place] ?? [0, 0])));
}

async function watch() {
  if (!document.hidden) await refresh().catch(() => (state.textContent = "The viewer has stopped."));
  setTimeout(watch, 2000);
}

setTimeout(watch, 1000);
document.querySelector("textarea")?.addEventListener("keydown", (event) => {
  if (event.key === "Enter" && (event.ctrlKey || event.metaKey)) event.target.form.requestSubmit();
});
