// Refreshes the parts of a page marked data-live, and serves the copy and revoke buttons.
// Every page works without it.
const REFRESH_MS = 5000;
// A page that is slow to make is asked for less often, so that open tabs can't load the gateway.
const REST_FACTOR = 20;
const ANSWER_MS_MAX = 30000;
const REST_MS_MAX = 60000;
const FIELD = "input:not([type=hidden])";

function isInUse(part) {
  const selection = getSelection();
  return (
    part.contains(document.activeElement) ||
    (!selection.isCollapsed && selection.containsNode(part, true)) ||
    part.querySelector("[aria-invalid]") !== null ||
    [...part.querySelectorAll("input")].some((input) => input.value !== input.defaultValue)
  );
}

// A focused link would keep its part stale for good, so the focus moves to the same link in the new part.
function replace(part, fresh) {
  const focused = document.activeElement;
  const sameLinks = (within) => [...within.querySelectorAll("a")].filter((a) => a.href === focused.href);
  const place = focused.matches("a") ? sameLinks(part).indexOf(focused) : -1;
  const twin = sameLinks(document.adoptNode(fresh))[place];
  if (part.isEqualNode(fresh) || (isInUse(part) && !twin) || part.matches(":active")) return;
  // A form that is still wanted stays as it is: an amount must not change just before it is approved.
  if (part.querySelector(FIELD) && fresh.querySelector(FIELD)) return;
  part.replaceWith(fresh);
  twin?.focus({ preventScroll: true });
}

function warn(text) {
  Object.assign(document.getElementById("stale"), { textContent: text, hidden: !text });
}

async function refresh() {
  const response = await fetch(location.href, { redirect: "manual", signal: AbortSignal.timeout(ANSWER_MS_MAX) });
  if (response.type === "opaqueredirect") return warn("You have been signed out. Reload the page to sign in.");
  if (!response.ok) throw new Error(response.statusText);
  const page = new DOMParser().parseFromString(await response.text(), "text/html");
  for (const part of document.querySelectorAll("[data-live]")) {
    const fresh = page.getElementById(part.id);
    if (fresh) replace(part, fresh);
    else if (part.id === "welcome") location.reload();
  }
  document.title = page.title;
  warn("");
}

let timer;
async function keepFresh() {
  const started = performance.now();
  if (!document.hidden) await refresh().catch(() => warn("These figures may be out of date. Trying again…"));
  clearTimeout(timer);
  timer = setTimeout(keepFresh, Math.min(REST_MS_MAX, Math.max(REFRESH_MS, REST_FACTOR * (performance.now() - started))));
}

if (document.querySelector("[data-live]") && !document.querySelector(".filter .fault")) {
  timer = setTimeout(keepFresh, REFRESH_MS);
  document.addEventListener("visibilitychange", keepFresh);
}

document.addEventListener("click", async ({ target }) => {
  const source = target.dataset?.copy && document.getElementById(target.dataset.copy);
  if (!source) return;
  getSelection().selectAllChildren(source);
  try {
    await navigator.clipboard.writeText(source.textContent);
    target.textContent = "Copied";
  } catch {
    // Browsers offer the clipboard only over HTTPS and on localhost.
    target.textContent = "Selected";
  }
});

document.addEventListener("submit", (event) => {
  const question = event.target.dataset.confirm;
  if (question && !confirm(question)) event.preventDefault();
});
