// Live updates, the keyboard, local times, and the proof that every request must bring.

const PROOF = "sayso-proof";
const POLL_MS = 700;
const RECONNECT_MS = 3000;
const SOON_MS = 5 * 60_000;

/** When each countdown ends, by this browser's clock, which may differ from the gateway's.
 * @type {WeakMap<Element, number>} */
const deadlines = new WeakMap();
/** @type {AbortController | undefined} */
let events;
let refreshing = Promise.resolve();
let isQueued = false;

/** @param {string} selector @returns {HTMLElement[]} */
function all(selector) {
  return [...document.querySelectorAll(selector)].filter((found) => found instanceof HTMLElement);
}

/** @param {string} url @param {AbortSignal} [signal] @returns {Promise<Response>} */
function fetchWithProof(url, signal) {
  return fetch(url, { headers: { [PROOF]: localStorage.getItem(PROOF) ?? "" }, signal });
}

/** Synchronous, so that the browser restores the scroll position and reports the load only once the content is there.
 * @param {string} proof @returns {XMLHttpRequest} */
function requestPage(proof) {
  const request = new XMLHttpRequest();
  request.open("GET", location.href, false);
  request.setRequestHeader(PROOF, proof);
  request.send();
  return request;
}

/** Any site can link here with a proof in the fragment, so one is stored only if the gateway accepts it.
 * @returns {XMLHttpRequest} */
function requestPageAfterSignIn() {
  const offered = /^#proof=([\w-]+)$/.exec(location.hash)?.[1];
  const request = requestPage(offered ?? localStorage.getItem(PROOF) ?? "");
  // After a transient error the fragment stays, so that a reload tries it again.
  if (!offered || request.status >= 429) return request;
  history.replaceState(null, "", location.pathname + location.search);
  if (request.status === 401) return requestPage(localStorage.getItem(PROOF) ?? "");
  localStorage.setItem(PROOF, offered);
  return request;
}

/** Replaces the loader, which is all that a request with only the cookie gets, with the page. */
function loadPage() {
  const request = requestPageAfterSignIn();
  const disposition = request.getResponseHeader("content-disposition");
  if (disposition) saveFile(new Blob([request.responseText]), disposition);
  if (!request.getResponseHeader("content-type")?.startsWith("text/html")) {
    document.body.textContent = disposition ? "The file has been downloaded." : request.responseText;
    return;
  }
  const page = new DOMParser().parseFromString(request.responseText, "text/html");
  document.title = page.title;
  // The printable case file has its own style.
  if (page.head.querySelector("style")) document.head.replaceWith(page.head);
  document.body.replaceWith(page.body);
}

/** @param {Blob} content @param {string} disposition */
function saveFile(content, disposition) {
  const href = URL.createObjectURL(content);
  const download = /filename="?([^";]+)/.exec(disposition)?.[1] ?? "download";
  Object.assign(document.createElement("a"), { href, download }).click();
}

/** @param {MouseEvent} event */
async function downloadFile(event) {
  const link = event.target;
  if (!(link instanceof HTMLAnchorElement) || !link.hasAttribute("download")) return;
  event.preventDefault();
  const response = await fetchWithProof(link.href);
  const disposition = response.headers.get("content-disposition");
  // Opening the address shows the error.
  if (disposition) saveFile(await response.blob(), disposition);
  else location.assign(link.href);
}

/** @param {SubmitEvent} event */
function submit(event) {
  const form = event.target;
  if (!(form instanceof HTMLFormElement) || form.method !== "post") return;
  if (form.dataset.isSent || (form.dataset.confirm && !confirm(form.dataset.confirm))) return event.preventDefault();
  // A double click is one decision, and the page is left as it is while that is on its way.
  form.dataset.isSent = "true";
  events?.abort();
  form.append(Object.assign(document.createElement("input"), { type: "hidden", name: "proof", value: localStorage.getItem(PROOF) ?? "" }));
}

function nameCells() {
  for (const cell of document.querySelectorAll("td")) {
    cell.dataset.column = cell.closest("table")?.querySelectorAll("th")[cell.cellIndex]?.textContent ?? "";
  }
}

function showTimes() {
  for (const time of all("time:not([title])")) {
    time.title = time.textContent;
    time.textContent = new Date(time.getAttribute("datetime") ?? "").toLocaleString([], { dateStyle: "medium", timeStyle: "medium" });
  }
  for (const countdown of all("[data-left]")) {
    const deadline = deadlines.get(countdown) ?? Date.now() + Number(countdown.dataset.left);
    deadlines.set(countdown, deadline);
    countdown.textContent = inWords(deadline - Date.now());
    countdown.classList.toggle("soon", deadline - Date.now() < SOON_MS);
  }
}

/** @param {number} left @returns {string} */
function inWords(left) {
  const minutes = Math.floor(left / 60_000);
  if (left <= 0) return "Time is up";
  if (minutes >= 120) return `${Math.floor(minutes / 60)} h left`;
  return minutes >= 2 ? `${minutes} min left` : `${Math.ceil(left / 1000)} s left`;
}

/** A burst of events makes one fetch after the one that is running. */
function refreshSoon() {
  if (isQueued) return;
  isQueued = true;
  refreshing = refreshing.then(refresh).catch(() => undefined);
}

async function refresh() {
  isQueued = false;
  // Only the inbox and a card follow events. Elsewhere the count of requests is all that changes.
  const response = await fetchWithProof(document.querySelector("main [data-live]") ? location.href : "/");
  const fresh = new DOMParser().parseFromString(await response.text(), "text/html");
  if (response.status === 401 || response.status === 404 || !fresh.body.classList.contains("signed-in")) {
    return response.status < 500 && response.status !== 429 ? location.reload() : undefined;
  }
  const focused = document.activeElement?.getAttribute("href");
  for (const region of all("[data-live]")) {
    const next = fresh.getElementById(region.id);
    // While its state is the same, a form keeps what has been typed into it.
    if (next && (!region.dataset.state || region.dataset.state !== next.dataset.state)) region.replaceWith(next);
  }
  if (document.activeElement === document.body) all("a.row").find((row) => row.getAttribute("href") === focused)?.focus();
  nameCells();
  showTimes();
}

/** A browser has only six connections to a host, so a hidden tab gives its own up. */
function follow() {
  events?.abort();
  if (document.hidden || !document.body.classList.contains("signed-in")) return;
  events = new AbortController();
  const { signal } = events;
  readEvents(signal)
    .catch(() => undefined)
    .finally(() => {
      if (signal.aborted) return;
      refreshSoon();
      setTimeout(() => signal.aborted || follow(), RECONNECT_MS);
    });
}

/** `EventSource` cannot send the proof. Every event causes the same refresh, so none is parsed.
 * @param {AbortSignal} signal */
async function readEvents(signal) {
  const response = await fetchWithProof("/live", signal);
  const reader = response.ok ? response.body?.pipeThrough(new TextDecoderStream()).getReader() : undefined;
  for (let chunk = await reader?.read(); chunk && !chunk.done; chunk = await reader?.read()) {
    // A keep-alive is an empty comment.
    if (/[^:\s]/.test(chunk.value)) refreshSoon();
  }
}

/** No single key decides anything. @param {KeyboardEvent} event */
function pressKey(event) {
  const active = document.activeElement;
  if (event.ctrlKey || event.metaKey || event.altKey || active?.matches("input, textarea")) return;
  // Someone who types "a duplicate" before clicking into the box must not approve with the space.
  if (event.key === " " && active?.matches("button[data-focus]")) return event.preventDefault();
  const rows = all("a.row");
  const at = rows.findIndex((row) => row === active);
  const moved = event.key === "j" ? rows[at + 1] : event.key === "k" ? rows[Math.max(at - 1, 0)] : undefined;
  const target = moved ?? all("[data-focus]").find((it) => it.dataset.focus === event.key);
  if (target) event.preventDefault();
  target?.focus();
  all("[data-key]").find((it) => it.dataset.key === event.key)?.click();
}

/** @param {Event} event */
async function loadFile({ target }) {
  if (!(target instanceof HTMLInputElement) || !target.dataset.into) return;
  const field = document.getElementById(target.dataset.into);
  if (field instanceof HTMLTextAreaElement) field.value = (await target.files?.[0]?.text()) ?? "";
}

if (document.body.classList.contains("loading")) loadPage();
nameCells();
showTimes();
setInterval(showTimes, 1000);
setInterval(() => document.querySelector("[data-poll]") && refreshSoon(), POLL_MS);
document.addEventListener("submit", submit);
document.addEventListener("click", (event) => void downloadFile(event));
document.addEventListener("keydown", pressKey);
// Firefox presses a button when the space comes up, whatever became of its going down.
document.addEventListener("keyup", (event) => event.key === " " && pressKey(event));
document.addEventListener("change", (event) => void loadFile(event));
document.addEventListener("visibilitychange", follow);
addEventListener("pagehide", () => events?.abort());
addEventListener("pageshow", () => {
  all("[data-is-sent]").forEach((form) => delete form.dataset.isSent);
  follow();
});
all("[data-back]").forEach((button) => button.addEventListener("click", () => history.back()));
