// Every page works without this script. It keeps them fresh, and shows times in the viewer's zone.

const REFRESH_MS = 3000;
const PENDING_MS = 500;
const PATIENCE_MS = 15000;

const zone = Intl.DateTimeFormat().resolvedOptions().timeZone;
const hour = { hour: "2-digit", minute: "2-digit", hourCycle: "h23" };
const day = { day: "numeric", month: "short", ...hour };
const formats = {
  hour: new Intl.DateTimeFormat(undefined, hour),
  day: new Intl.DateTimeFormat(undefined, day),
  full: new Intl.DateTimeFormat(undefined, { weekday: "short", year: "numeric", second: "2-digit", ...day }),
};
const toggle = document.getElementById("live");
const offline = document.getElementById("offline");
const subject = new URLSearchParams(document.body.dataset.subject);

function localise(root) {
  for (const time of root.querySelectorAll("time")) {
    time.textContent = formats[time.dataset.style].format(new Date(time.dateTime));
    time.title = time.dateTime;
  }
  for (const input of root.querySelectorAll("[data-zone]")) input.defaultValue = zone;
}

const idOf = (node) => node.getAttribute?.("id") ?? null;

// It changes nodes in place, so that focus, selections, scrolling and typed text outlast an update.
function morph(old, fresh) {
  if (old.nodeType !== Node.ELEMENT_NODE) {
    if (old.nodeValue !== fresh.nodeValue) old.nodeValue = fresh.nodeValue;
    return;
  }
  for (const name of new Set([...old.getAttributeNames(), ...fresh.getAttributeNames()])) {
    const value = fresh.getAttribute(name);
    if (name === "open" || value === old.getAttribute(name)) continue;
    if (value === null) old.removeAttribute(name);
    else old.setAttribute(name, value);
  }
  let next = old.firstChild;
  const dropUntil = (end) => {
    while (next !== end) {
      const dropped = next;
      next = next.nextSibling;
      dropped.remove();
    }
  };
  for (const wanted of [...fresh.childNodes]) {
    let twin = next;
    while (twin && idOf(wanted) !== null && idOf(twin) !== idOf(wanted)) twin = twin.nextSibling;
    if (twin?.nodeName === wanted.nodeName && idOf(twin) === idOf(wanted)) {
      dropUntil(twin);
      next = twin.nextSibling;
      morph(twin, wanted);
    } else {
      old.insertBefore(wanted, next);
    }
  }
  dropUntil(null);
}

async function refresh() {
  const source = new URL(location.href);
  source.hash = "";
  for (const [name, value] of subject) source.searchParams.set(name, value);
  const response = await fetch(source, { signal: AbortSignal.timeout(PATIENCE_MS) });
  const page = new DOMParser().parseFromString(await response.text(), "text/html");
  const region = document.querySelector("[data-live]");
  if (response.status === 401) return location.replace(location.href.split("#")[0]);
  if (response.ok && !region) return location.replace(source);
  if (!region) return;
  if (!response.ok) throw new Error(page.querySelector("#problem p")?.textContent ?? "The gateway failed.");
  // An admin's page of all tenants has no tenant to name, so the gateway cannot refuse it to another key.
  if (page.body.dataset.subject !== document.body.dataset.subject) throw new Error("Another key has signed in.");
  localise(page);
  morph(region, page.getElementById(region.id));
}

async function keepFresh() {
  for (;;) {
    const wait = document.querySelector("[data-pending]") ? PENDING_MS : REFRESH_MS;
    await new Promise((resolve) => setTimeout(resolve, wait));
    if (document.hidden || toggle.ariaPressed === "false") continue;
    try {
      await refresh();
      offline.hidden = true;
    } catch (error) {
      const cause = error.name === "Error" ? error.message : "The gateway does not answer.";
      if (offline.hidden) offline.textContent = `${cause} This page has been out of date since ${formats.hour.format()}.`;
      offline.hidden = false;
    }
  }
}

localise(document);
document.getElementById("zone").textContent = zone;

// These say what was just done, which a reload or a shared link should not repeat.
const address = new URL(location.href);
for (const [name, value] of [...address.searchParams]) {
  if (value === "" || name === "done") address.searchParams.delete(name);
}
// A task's address is shared from the address bar too, and must lead everyone to the same task.
if (subject.has("run_id")) address.searchParams.set("tenant", subject.get("tenant"));
history.replaceState(null, "", address);

if (toggle && document.querySelector("[data-live], [data-retry]")) {
  toggle.hidden = false;
  toggle.addEventListener("click", () => {
    toggle.ariaPressed = String(toggle.ariaPressed === "false");
  });
  keepFresh();
}

// A page is replaced only once its form has been answered, so until then a second click would send it again.
let isSending = false;
addEventListener("pageshow", () => (isSending = false));
document.addEventListener("submit", (event) => {
  const form = event.target;
  if (form.getAttribute("method") !== "post") return; // An input named `method` hides the property.
  if (isSending || (form.dataset.confirm && !confirm(form.dataset.confirm))) return event.preventDefault();
  isSending = true;
  setTimeout(() => (isSending = false), PATIENCE_MS);
  if ("keep" in form.dataset) sessionStorage.draft = JSON.stringify([location.pathname, [...new FormData(form)]]);
});

// What was typed outlasts a detour through the sign-in page, and nothing else.
if (sessionStorage.draft) {
  const [path, fields] = JSON.parse(sessionStorage.draft);
  const form = document.querySelector("form[data-keep]");
  if (document.getElementById("sign-in")) {
    sessionStorage.signedOut = "yes";
  } else {
    for (const [name, value] of sessionStorage.signedOut && form && path === location.pathname ? fields : []) {
      if (form.elements[name] && form.elements[name].type !== "hidden") form.elements[name].value = value;
      form.closest("details")?.setAttribute("open", "");
    }
    sessionStorage.clear();
  }
}

function describeHandler() {
  const { handler, handler_args: args } = document.querySelector("form[data-keep]").elements;
  for (const each of document.querySelectorAll("[data-handler]")) {
    each.hidden = each.dataset.handler !== handler.value.trim();
    if (!each.hidden) args.placeholder = `{${JSON.parse(each.dataset.args).map((name) => `"${name}": …`).join(", ")}}`;
  }
}
if (document.querySelector("[data-handler]")) {
  describeHandler();
  document.addEventListener("input", describeHandler);
}

document.querySelector("[data-go-on]")?.click();

document.addEventListener("keydown", (event) => {
  if (event.key === "Escape") {
    const menu = document.querySelector(".menu[open]");
    menu?.removeAttribute("open");
    menu?.firstElementChild.focus();
  } else if (event.key === "/" && !event.target.matches("input, textarea, select")) {
    event.preventDefault();
    const search = document.querySelector("[type=search]");
    if (search) search.focus();
    else location.assign(`${document.getElementById("tasks-link")?.href ?? ""}#search`);
  }
});
