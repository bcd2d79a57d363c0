// Keeps a page up to date, and follows a job's log. Log text only ever becomes text nodes.

const REFRESH_MS = 2000;
const LOG_POLL_MS = 500;
const LOG_TAIL_BYTES = 256 * 1024;
const LOG_MOST_CHARACTERS = 2 * 1024 * 1024;
const LONGEST_LINE = 64 * 1024;

const sleep = (ms) => new Promise((resolve) => setTimeout(resolve, ms));
const notify = (text) => { document.getElementById("notice").textContent = text; };

// The reply and its bytes, after any outage. Null if the server refuses.
async function fetchPatiently(address) {
  // A page that was opened as user:password@host may not fetch such an address.
  const url = new URL(address, location.href);
  url.username = url.password = "";
  for (;;) {
    while (document.hidden) await sleep(LOG_POLL_MS);
    try {
      const reply = await fetch(url);
      if (reply.ok) {
        const bytes = await reply.arrayBuffer();
        notify("");
        return { headers: reply.headers, bytes };
      }
      if (reply.status < 500 && reply.status !== 429) {
        notify(`No longer updating: the server answers ${reply.status}.`);
        return null;
      }
      notify(`The server answers ${reply.status}; trying again.`);
    } catch {
      notify("The server is out of reach; trying again.");
    }
    await sleep(REFRESH_MS);
  }
}

// Replaces only the parts that have changed, so that the others keep their scroll and focus.
function update(shown, fresh) {
  shown.className = fresh.className;
  const parts = [...fresh.children];
  while (shown.children.length > parts.length) shown.lastElementChild.remove();
  parts.forEach((part, index) => {
    const old = shown.children[index];
    if (!old) shown.append(part);
    else if (!old.isEqualNode(part)) old.replaceWith(part);
  });
}

async function refresh(main) {
  let pause = REFRESH_MS;
  while (main.classList.contains("live")) {
    await sleep(pause);
    const selection = getSelection();
    if (!selection.isCollapsed && main.contains(selection.anchorNode)) continue;
    const start = performance.now();
    const reply = await fetchPatiently(location.href);
    if (!reply) return;
    const page = new DOMParser().parseFromString(new TextDecoder().decode(reply.bytes), "text/html");
    update(main, page.querySelector("main"));
    // A very large run is asked for less often.
    pause = Math.min(Math.max(REFRESH_MS, 10 * (performance.now() - start)), 15 * REFRESH_MS);
  }
}

// What a terminal would leave of a line: no escape sequences, and a progress bar's last state.
function plain(line) {
  const text = line
    .replace(/\x1b(\[[0-?]*[ -/]*[@-~]|\][^\x07\x1b]*(\x07|\x1b\\)?|[ -/]*[0-~])/g, "")
    .split("\r")
    .findLast((part) => part !== "");
  return (text ?? "").replace(/[\x00-\x08\x0b-\x1f\x7f]/g, "");
}

class LogView {
  #element;
  #decoder = new TextDecoder();
  #unfinished = "";
  #lastLine = document.createTextNode("");
  #characters = 0;

  constructor(element, isCut) {
    this.#element = element;
    element.classList.toggle("cut", isCut);
    element.replaceChildren(this.#lastLine);
  }

  add(bytes) {
    const element = this.#element;
    const follows = element.scrollHeight - element.scrollTop - element.clientHeight < 20;
    const lines = (this.#unfinished + this.#decoder.decode(bytes, { stream: true })).split("\n");
    this.#unfinished = lines.at(-1).length > LONGEST_LINE ? "" : lines.pop();
    const text = lines.map((line) => `${plain(line)}\n`).join("");
    if (text) this.#lastLine.before(text);
    this.#lastLine.data = plain(this.#unfinished);
    this.#characters += text.length;
    while (this.#characters > LOG_MOST_CHARACTERS) {
      this.#characters -= element.firstChild.length;
      element.firstChild.remove();
      element.classList.add("cut");
    }
    if (follows) element.scrollTop = element.scrollHeight;
  }
}

async function followLog(element) {
  let view = null;
  let attempt = null;
  let offset = -LOG_TAIL_BYTES;
  for (;;) {
    const reply = await fetchPatiently(`${element.dataset.address}&offset=${offset}`);
    if (!reply) return;
    const header = (name) => reply.headers.get(`Log-${name}`);
    const size = Number(header("Size"));
    // Start again from the tail for a new attempt, or when the job prints faster than this reads.
    if (view && (header("Attempt") !== attempt || size - offset > LOG_MOST_CHARACTERS)) {
      view = null;
      offset = -LOG_TAIL_BYTES;
      continue;
    }
    attempt = header("Attempt");
    offset = Number(header("Offset"));
    view ??= new LogView(element, offset > 0);
    if (reply.bytes.byteLength > 0) view.add(reply.bytes);
    offset += reply.bytes.byteLength;
    if (offset < size) continue;
    if (header("Ended") === "true") break;
    await sleep(LOG_POLL_MS);
  }
  element.classList.add("ended");
}

refresh(document.querySelector("main"));
const log = document.getElementById("log");
if (log) followLog(log);
