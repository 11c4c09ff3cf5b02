const get = (id) => document.getElementById(id);
const HINT = "Ctrl+Enter also asks.";
const NO_SERVER = "The server does not answer. Start it again with `fusion-pipe serve`, or check your connection to it.";
const KEY_NEEDED = "This server needs a key. Enter the FUSION_SERVER_API_KEY that it was started with.";
const KEY_WRONG = "The server refused that key. Enter the FUSION_SERVER_API_KEY that it was started with.";
const LEFT = "Leaving or reloading the page stopped it. Ask again.";

let panels = [];
let running = null; // an AbortController, while a question is being answered
// The latest question: {question, names, members, text}, and once it has ended {fusion} or {failure}.
let exchange = null;
const shownText = new WeakMap(); // by element, the Markdown that it shows

// A failure whose message was written for the user.
class Refusal extends Error {}

// Talking to the server

async function call(path, body, signal) {
  const key = get("key").value.trim();
  if (/[^ -~]/.test(key)) throw lockedOut(KEY_WRONG); // a header cannot hold it
  const headers = { "Content-Type": "application/json", Authorization: `Bearer ${key}` };
  const response = await fetch(path, body ? { method: "POST", headers, body: JSON.stringify(body), signal } : { headers });
  if (response.status === 401) throw lockedOut(key ? KEY_WRONG : KEY_NEEDED);
  return response;
}

function lockedOut(message) {
  get("unlock").hidden = false;
  return new Refusal(message);
}

async function jsonOf(response) {
  if (response.headers.get("Content-Type")?.startsWith("application/json")) return response.json();
  throw new Refusal(`Something between you and the server answered with status ${response.status}. Check your proxy.`);
}

async function* events(response) {
  if (!response.ok) return yield await jsonOf(response);
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  let pending = "";
  for (let part = await reader.read(); !part.done; part = await reader.read()) {
    const lines = (pending + part.value).split("\n");
    pending = lines.pop();
    for (const line of lines) if (line.startsWith("data: {")) yield JSON.parse(line.slice(6));
  }
}

function explained(error) {
  if (error.name === "AbortError") return "You stopped it.";
  return error instanceof Refusal ? error.message : NO_SERVER;
}

// Showing answers

function fillList(list, lines) {
  list.replaceChildren(...lines.map((line) => Object.assign(document.createElement("li"), { textContent: line })));
}

// The server renders Markdown, with no HTML and no images. Until it has, or if it cannot, the text shows as it is.
async function showText(card, text, isWhole) {
  const element = card.querySelector(".text");
  card.querySelector(".copy").hidden = !text;
  if (shownText.get(element) === text && !element.classList.contains("raw")) return;
  shownText.set(element, text);
  Object.assign(element, { textContent: text, className: "text raw" });
  if (!text || !isWhole) return;
  const rendered = await call("markdown", { text }).then(jsonOf).catch(() => ({}));
  if (!rendered.html || shownText.get(element) !== text) return;
  Object.assign(element, { innerHTML: rendered.html, className: "text" });
  // Leaving this tab would stop a question that is running.
  for (const link of element.querySelectorAll("a")) Object.assign(link, { target: "_blank", rel: "noreferrer" });
}

function facts(spent) {
  const tokens = spent.tokens ? `${spent.tokens.input} tokens in, ${spent.tokens.output} out` : "tokens unknown";
  const unknown = spent.cost_unknown ? ` and ${spent.cost_unknown} of unknown cost` : "";
  const cost = spent.cost === null ? "cost unknown" : `$${spent.cost.toFixed(4)}${unknown}`;
  return [spent.seconds === null ? "time unknown" : `${spent.seconds.toFixed(1)} s`, tokens, cost].join(" · ");
}

function answerOf(name) {
  return (exchange.fusion ?? exchange).members.find((member) => member.participant === name);
}

function showMember(name) {
  const card = get("members").children[exchange.names.indexOf(name)];
  const member = answerOf(name);
  const notice = card.querySelector(".notice");
  card.ariaBusy = String(!member && Boolean(running));
  card.querySelector("h3").textContent = member?.stand_in ?? name;
  card.querySelector(".copy").ariaLabel = `Copy the answer of ${name}`;
  card.querySelector(".soft").textContent = member ? facts(member) : running ? "Working…" : "It had not answered.";
  notice.hidden = !member?.reason;
  notice.textContent = member?.reason ? `No answer: ${member.reason}. ${member.detail ?? ""}` : "";
  showText(card, member?.text ?? "", true);
}

function headline() {
  const { fusion, failure } = exchange;
  if (failure) return { title: "No fused answer", tone: "bad", notes: [failure] };
  if (!fusion) return { title: "The judge is writing", tone: "mixed", notes: [] };
  if (fusion.fused) return { title: "Fused answer", tone: "good", notes: fusion.notes };
  return { title: "Not fused", tone: "bad", notes: fusion.notes };
}

function progress() {
  const { fusion, failure, names } = exchange;
  if (failure) return HINT;
  if (fusion) return fusion.cached ? "From the cache." : `${fusion.totals.calls} calls · ${facts(fusion.totals)}`;
  const working = names.filter((name) => !answerOf(name));
  return working.length && !exchange.text ? `Waiting for ${working.join(", ")}…` : "The judge is working…";
}

function showOutcome() {
  const card = get("outcome");
  const { title, tone, notes } = headline();
  Object.assign(card, { hidden: Boolean(running) && !exchange.text, className: `card outcome ${tone}` });
  card.querySelector("h2").textContent = title;
  card.querySelector(".asked").textContent = `You asked: ${exchange.question}`;
  fillList(card.querySelector("ul"), notes);
  showText(card, exchange.fusion ? (exchange.fusion.answer ?? "") : exchange.text, Boolean(exchange.fusion));
  if (get("state").textContent !== progress()) get("state").textContent = progress(); // a screen reader says each change
}

function showExchange() {
  get("members").replaceChildren(...exchange.names.map(() => get("member").content.cloneNode(true)));
  exchange.names.forEach(showMember);
  showOutcome();
}

async function copy(button) {
  const text = shownText.get(button.parentElement.querySelector(".text"));
  // A page that is served from another machine without TLS has no navigator.clipboard.
  const copied = await (navigator.clipboard?.writeText(text).then(() => true, () => false) ?? copyByCommand(text));
  button.textContent = copied ? "Copied" : "Not allowed";
  setTimeout(() => (button.textContent = "Copy"), 2000);
}

function copyByCommand(text) {
  const fill = (event) => {
    event.clipboardData.setData("text/plain", text);
    event.preventDefault();
  };
  document.addEventListener("copy", fill);
  const copied = document.execCommand("copy");
  document.removeEventListener("copy", fill);
  return copied;
}

// Asking

async function follow(body) {
  for await (const event of events(await call("fuse", body, running.signal))) {
    if (event.result || event.fusion) return event.result ?? event.fusion;
    if (event.error) throw new Refusal(event.error.message);
    if (event.member) {
      exchange.members.push(event.member);
      showMember(event.member.participant);
    }
    exchange.text += event.text ?? "";
    showOutcome();
  }
  throw new Refusal(NO_SERVER);
}

// The buttons stay where they are, so that they keep the focus and a second click on Ask does not land on Stop.
function showButtons() {
  get("ask").ariaDisabled = String(Boolean(running) || !chosenPanel());
  get("stop").ariaDisabled = String(!running);
}

async function ask() {
  const panel = chosenPanel();
  if (running || !panel) return;
  running = new AbortController();
  exchange = { question: get("question").value, names: panel.members.map(({ name }) => name), members: [], text: "" };
  showButtons();
  showExchange();
  try {
    exchange.fusion = await follow({ prompt: exchange.question, panel: panel.name, stream: true });
  } catch (error) {
    exchange.failure = explained(error);
  }
  running = null;
  showButtons();
  exchange.names.forEach(showMember);
  showOutcome();
  save();
}

// Panels

function chosenPanel() {
  return panels.find((panel) => panel.usable && panel.name === get("panel").value);
}

function showProblem(message, lines = []) {
  get("problem").hidden = !message;
  get("problem").querySelector("p").textContent = message;
  fillList(get("problem").querySelector("ul"), lines);
  get("again").hidden = !get("unlock").hidden;
}

function showPanels(wanted) {
  const usable = panels.filter((panel) => panel.usable);
  const reasons = panels.filter((panel) => !panel.usable).map((panel) => `Panel ${panel.name}, ${panel.problem}`);
  const label = (panel) => `${panel.name}: ${panel.members.map(({ name }) => name).join(", ")}`;
  get("panel").replaceChildren(...usable.map((panel) => new Option(label(panel), panel.name)));
  if (!usable.length) get("panel").append(new Option("No panel can be used", ""));
  get("panel").value = wanted.find((name) => usable.some((panel) => panel.name === name)) ?? usable[0]?.name ?? "";
  get("unusable").hidden = !usable.length || !reasons.length;
  get("unusable").querySelector("summary").textContent = `Panels that cannot be used: ${reasons.length}`;
  fillList(get("unusable").querySelector("ul"), reasons);
  const none = "No panel can be used. Mend one of these, or add your own to the server's configuration and restart it.";
  showProblem(usable.length ? "" : none, usable.length ? [] : reasons);
}

async function listPanels(wanted) {
  try {
    const listing = await call("panels").then(jsonOf);
    if (listing.error) throw new Refusal(listing.error.message);
    panels = listing.panels.reverse(); // the operator's own come first
    if (get("unlock").contains(document.activeElement)) get("question").focus();
    get("unlock").hidden = true;
    showPanels([wanted, listing.default]);
  } catch (error) {
    showProblem(explained(error));
  }
  showButtons();
}

// This tab keeps its page across a reload, and forgets it when it is closed.

function save() {
  const left = running && { ...exchange, failure: LEFT };
  const fields = { key: get("key").value, panel: get("panel").value || saved.panel, question: get("question").value };
  try {
    sessionStorage.setItem("page", JSON.stringify({ ...fields, exchange: left || exchange }));
  } catch {
    get("state").textContent = "The browser has no room to keep this across a reload. Copy what you need.";
  }
}

function load() {
  try {
    return JSON.parse(sessionStorage.getItem("page")) ?? {};
  } catch {
    return {}; // the browser forbids storage
  }
}

const saved = load();
get("key").value = saved.key ?? "";
get("question").value = saved.question ?? "";
get("state").textContent = HINT;
exchange = saved.exchange;
if (exchange) showExchange();
listPanels(saved.panel);

const relist = () => listPanels(get("panel").value || saved.panel);
window.onbeforeunload = () => running?.abort(new Refusal(LEFT)); // or it would look like a dead server
window.onpagehide = save;
get("again").onclick = relist;
get("key").onchange = relist;
get("unlock").onsubmit = (event) => {
  event.preventDefault();
  relist();
};
get("asking").onsubmit = (event) => {
  event.preventDefault();
  ask();
};
get("ask").onclick = (event) => {
  if (event.detail > 1) event.preventDefault(); // a quick answer may come between the two clicks of a double click
};
get("stop").onclick = () => running?.abort();
get("question").onkeydown = (event) => {
  if (event.key === "Enter" && (event.ctrlKey || event.metaKey) && !event.repeat) get("asking").requestSubmit();
};
document.onclick = (event) => {
  if (event.target.matches("button.copy")) copy(event.target);
};
