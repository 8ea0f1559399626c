const $ = (id) => document.getElementById(id);
const token = new URLSearchParams(location.search).get("token");
const address = (path, query) => `${path}?${new URLSearchParams({ token, ...query })}`;
const clamp = (value, low, high) => Math.min(Math.max(value, low), high);
const KEPT = 48, STEPS = 200;

// `box` is what an answer will say: at first the candidate's own class and edges.
let state, card, box, slowdown, playing, busy = false, missed = false;

function element(tag, text, ...children) {
  const made = document.createElement(tag);
  made.append(text, ...children);
  return made;
}

async function ask(path, query, body) {
  const post = { method: "POST", headers: { "Content-Type": "application/json" }, body: JSON.stringify(body) };
  const response = await fetch(address(path, query), body && post).catch(() => {
    throw new Error("The server does not answer. Start `synthkit review` again, and open its new address.");
  });
  if (!response.ok) throw new Error(await response.text());
  return response;
}

function complain(error) {
  $("problem").hidden = !error;
  $("problem").textContent = error ?? "";
}

// Pictures and sounds are fetched some candidates ahead, so that the next one is there at once.
const media = new Map();
function remembered(key, make) {
  const value = media.get(key) ?? make();
  media.delete(key);
  media.set(key, value);
  if (media.size > KEPT) media.delete(media.keys().next().value);
  return value;
}

const decoder = new OfflineAudioContext(1, 1, 48000);
let speaker = null;
const slowdownOf = (shown) => slowdown ?? shown.slowdown;
const picture = (shown) => remembered(`picture ${shown.view}`, () => {
  const image = Object.assign(new Image(), { src: address(`picture/${shown.view}`), alt: "Spectrogram" });
  image.decode().catch(() => media.delete(`picture ${shown.view}`));
  return image;
});

function sound(shown) {
  const key = `sound ${shown.view} ${slowdownOf(shown)}`;
  return remembered(key, () => ask(`sound/${shown.view}`, { slowdown: slowdownOf(shown) })
    .then(async (response) => decoder.decodeAudioData(await response.arrayBuffer()))
    .catch((error) => { media.delete(key); complain(error.message); }));
}

function silence() {
  playing?.source?.stop();
  playing = null;
}

async function play(shown, from, to) {
  silence();
  // A browser lets a page sound only after a key or a click.
  if (!navigator.userActivation.hasBeenActive) return;
  speaker ??= new AudioContext();
  const own = playing = {}, slow = slowdownOf(shown), buffer = await sound(shown);
  if (playing !== own || !buffer) return;
  const margin = 0.05 / slow, start = Math.max(from - margin, shown.start), end = Math.min(to + margin, shown.end);
  own.source = new AudioBufferSourceNode(speaker, { buffer });
  own.source.connect(speaker.destination);
  own.source.start(0, (start - shown.start) * slow, Math.max(end - start, 0) * slow);
  const began = speaker.currentTime;
  (function moveCursor() {
    if (playing && playing !== own) return;
    const time = start + (speaker.currentTime - began) / slow;
    $("cursor").hidden = !playing || shown !== card || time >= end || speaker.state !== "running";
    $("cursor").style.left = percent(shown, time);
    if (playing && time < end) requestAnimationFrame(moveCursor);
  })();
}

const share = (shown, time) => clamp((time - shown.start) / (shown.end - shown.start), 0, 1);
const percent = (shown, time) => `${100 * share(shown, time)}%`;

function place(node, shown, span) {
  node.style.left = percent(shown, span.onset);
  node.style.width = `${100 * (share(shown, span.offset) - share(shown, span.onset))}%`;
}

function clock(time) {
  const text = new Date(Math.round(time * 1000)).toISOString();
  return (time >= 3600 ? `${Math.floor(time / 3600)}:` : "") + text.slice(14, 23);
}

// It is what plays, and what "Nothing here" speaks of.
const passage = () => missed ? box :
  { onset: Math.min(card.passage[0], box.onset), offset: Math.max(card.passage[1], box.offset) };

function drawBox() {
  place($("box"), card, box);
  place($("passage"), card, passage());
  $("view").classList.toggle("missed", missed);
  $("label").textContent = missed ? `Add a missed ${box.label}` : `${box.label}?`;
  $("span").textContent = `${clock(box.onset)} to ${clock(box.offset)}`;
  $("adding").textContent = missed ? "Stop adding" : "Add a missed event";
  $("speed").textContent = slowdownOf(card) > 1 ? `${slowdownOf(card)} times slower` : "Normal speed";
}

function resetBox() {
  missed = false;
  box = { label: card.label, onset: card.onset, offset: card.offset };
  drawBox();
}

function example(shown, at) {
  const frame = Object.assign(element("div", ""), { className: "box" }), image = element("div", picture(shown));
  place(frame, shown, shown);
  image.className = "picture";
  const button = element("button", element("figure", image, frame), element("kbd", `${at + 1}`));
  button.dataset.key = at + 1;
  button.ariaLabel = `Play example ${at + 1}`;
  return button;
}

function show(next) {
  state = next;
  card = state.cards[0];
  silence();
  $("progress").textContent = `${state.answers.toLocaleString()} answers saved, ${state.left.toLocaleString()} candidates left`;
  $("work").hidden = !card;
  $("end").hidden = !!card;
  $("end").textContent = "There is nothing more to ask. All answers are saved.";
  if (card) {
    $("candidate").dataset.candidate = card.candidate;
    $("score").textContent = `Score ${card.score.toFixed(2)}`;
    $("where").textContent = card.recording;
    $("start").textContent = clock(card.start);
    $("stop").textContent = clock(card.end);
    $("view").querySelector(".picture").replaceChildren(picture(card));
    $("view").querySelector(".ticks").replaceChildren(...card.ticks.map(([height, text]) => {
      const tick = element("span", text);
      tick.style.bottom = `${100 * height}%`;
      return tick;
    }));
    const none = element("small", "None yet. Confirmed sounds will appear here.");
    $("examples").replaceChildren(...(card.examples.length ? card.examples.map(example) : [none]));
    resetBox();
  }
  // All else waits until the candidate has been painted.
  requestAnimationFrame(() => setTimeout(() => state === next && follow().catch(() => {})));
}

async function follow() {
  if (card) actions.p();
  const { cards } = await (await ask("state")).json();
  for (const each of cards) [each, ...each.examples].forEach(picture), sound(each);
  summarise(await (await ask("summary")).json());
}

function summarise({ classes, precision }) {
  const row = (tag, cells) => element("tr", ...cells.map((cell) => element(tag, `${cell}`)));
  const estimate = ({ threshold, precision, interval }) => threshold === null ? ["not reached", ""] :
    [threshold.toFixed(3), `${precision.toFixed(2)} (${interval.map((end) => end.toFixed(2)).join(" to ")})`];
  const more = precision ? [`Threshold for ${precision.wanted}`, "Precision (95% interval)"] : [];
  const rows = setup.classes.map((name) => {
    const { yes, no, unsure } = classes[name];
    return row("td", [name, yes, no, unsure, ...(precision ? estimate(precision.classes[name]) : [])]);
  });
  $("summary").replaceChildren(element("thead", row("th", ["Class", "Yes", "No", "Unsure", ...more])), element("tbody", ...rows));
}

// The page moves on only when the server has the answer on disk.
async function send(path, body, done = "") {
  busy = true;
  try {
    const next = await (await ask(path, {}, body)).json();
    complain(null);
    $("saved").textContent = done;
    show(next);
  } catch (error) {
    complain(`${body ? "Not saved. " : ""}${error.message}`);
  }
  busy = false;
}

function answer(verdict) {
  if (missed && verdict !== "yes") return resetBox();
  send("answer", { candidate: card.candidate, verdict, ...box, ...(verdict === "nothing" && passage()), missed },
    verdict === "nothing" ? "Saved: nothing here" : `Saved: ${box.label}, ${verdict}`);
}

function moveEdge(edge, time) {
  const least = (card.end - card.start) / 1000, low = Math.min(card.start, box.onset), high = Math.max(card.end, box.offset);
  box[edge] = edge === "onset" ? clamp(time, low, box.offset - least) : clamp(time, box.onset + least, high);
  box.onset = Math.max(box.onset, 0);
  drawBox();
}

function nudge(edges, steps) {
  let by = steps * (card.end - card.start) / STEPS;
  if (edges.length > 1) by = clamp(by, Math.min(card.start - box.onset, 0), Math.max(card.end - box.offset, 0));
  for (const edge of by > 0 ? edges.toReversed() : edges) moveEdge(edge, box[edge] + by);
}

function listClasses() {
  const fits = setup.classes.filter((name) => name.toLowerCase().includes($("filter").value.toLowerCase()));
  $("classes").replaceChildren(...fits.map((name) => new Option(name, name)));
  $("classes").selectedIndex = Math.max(fits.indexOf($("filter").value), 0);
}

function chooseClass() {
  if ($("classes").selectedIndex < 0) return;
  $("chooser").close();
  box.label = $("classes").value;
  missed ? drawBox() : answer("yes");
}

async function finish() {
  busy = true;
  await ask("finish", {}, {}).catch(() => {});
  state = card = null;
  silence();
  $("work").hidden = $("always").hidden = true;
  $("end").hidden = false;
  $("end").textContent = "Finished. All answers are saved, and you can close this tab.";
}

const playExample = (at) => () => card.examples[at] && play(card.examples[at], card.examples[at].onset, card.examples[at].offset);
const always = { z: () => state?.last && send("undo", { line: state.last }, "The last answer was taken back"), Q: finish };
const moves = {
  ArrowLeft: () => nudge(["onset", "offset"], -2), ArrowRight: () => nudge(["onset", "offset"], 2),
  ",": () => nudge(["onset"], -1), ".": () => nudge(["onset"], 1),
  ArrowDown: () => nudge(["offset"], -1), ArrowUp: () => nudge(["offset"], 1),
};
const actions = {
  y: () => answer("yes"), n: () => answer("no"), x: () => answer("nothing"), u: () => answer("unsure"),
  c() { $("filter").value = ""; listClasses(); $("chooser").showModal(); },
  a() { if (missed) return resetBox(); missed = true; drawBox(); },
  s: () => send("similar", { candidate: card.candidate }, "Similar sounds come after this one"),
  p: () => play(card, passage().onset, passage().offset), w: () => play(card, card.start, card.end),
  t() { slowdown = setup.slowdowns.find((each) => each > slowdownOf(card)) ?? 1; drawBox(); actions.p(); },
  1: playExample(0), 2: playExample(1), 3: playExample(2), Escape: resetBox, ...moves,
};

function act(key) {
  if (!busy) (always[key] ?? (card && actions[key]))?.();
}

addEventListener("keydown", (event) => {
  if (event.ctrlKey || event.metaKey || event.altKey) return;
  if ($("chooser").open) {
    const step = { ArrowDown: 1, ArrowUp: -1 }[event.key], list = $("classes");
    if (step) list.selectedIndex = clamp(list.selectedIndex + step, 0, list.length - 1);
    if (event.key === "Enter") chooseClass();
    if (step || event.key === "Enter") event.preventDefault();
    return;
  }
  const letter = event.key.length === 1 ? event.key.toLowerCase() : event.key;
  const key = letter === " " ? "p" : letter === "q" && event.shiftKey ? "Q" : letter;
  if (!(key in always || key in actions)) return;
  event.preventDefault();
  // A key that is held down must not answer for candidates that nobody has seen.
  if (!event.repeat || key in moves) act(key);
});

addEventListener("click", ({ target }) => {
  const button = target.closest("[data-key]");
  if (button) act(button.dataset.key);
});
$("filter").addEventListener("input", listClasses);
$("classes").addEventListener("click", chooseClass);

// Dragging an edge moves it. Dragging anywhere else draws a missed event.
$("view").addEventListener("pointerdown", (down) => {
  const frame = $("view").getBoundingClientRect(), edge = down.target.dataset.edge;
  const timeAt = ({ clientX }) => card.start + clamp((clientX - frame.left) / frame.width, 0, 1) * (card.end - card.start);
  const grip = edge ? box[edge] - timeAt(down) : 0;
  $("view").setPointerCapture(down.pointerId);
  $("view").onlostpointercapture = () => { $("view").onpointermove = null; };
  $("view").onpointermove = (move) => {
    if (edge) return moveEdge(edge, timeAt(move) + grip);
    if (Math.abs(move.clientX - down.clientX) < 4 || timeAt(down) === timeAt(move)) return;
    [box.onset, box.offset] = [timeAt(down), timeAt(move)].sort((one, other) => one - other);
    missed = true;
    drawBox();
  };
});

send("state");
