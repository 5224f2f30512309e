"use strict";
// The address holds the view: #summary, #loops, #snapshots, #s3, #f12, or #f12/b7 for a block.
const main = document.getElementById("main");
const search = /** @type {HTMLInputElement} */ (document.getElementById("search"));
const functions = /** @type {HTMLElement[]} */ ([...document.querySelectorAll("#functions a")]);
let shown = null;
let viewer = null;

class Viewer {
  constructor(stage) {
    this.stage = stage;
    this.picture = stage.querySelector("svg");
    this.width = this.picture.width.baseVal.value;
    this.height = this.picture.height.baseVal.value;
    // A tall graph opens at its top, large enough to read.
    this.fit(Math.min(1, stage.clientWidth / this.width));
    stage.addEventListener("wheel", (event) => this.onWheel(event), { passive: false });
    stage.addEventListener("keydown", (event) => this.onKey(event));
    stage.addEventListener("pointerdown", () => (this.dragged = 0));
    stage.addEventListener("pointermove", (event) => {
      if (event.buttons !== 1) return;
      this.dragged += Math.abs(event.movementX) + Math.abs(event.movementY);
      this.move(event.movementX, event.movementY);
    });
  }

  move(x, y) {
    this.x += x;
    this.y += y;
    this.picture.style.transform = `translate(${this.x}px, ${this.y}px) scale(${this.scale})`;
  }

  fit(scale = Math.min(1, this.stage.clientWidth / this.width, this.stage.clientHeight / this.height)) {
    this.scale = scale;
    this.x = this.y = 0;
    this.move((this.stage.clientWidth - this.width * scale) / 2, 0);
  }

  zoom(factor, x = this.stage.clientWidth / 2, y = this.stage.clientHeight / 2) {
    factor = Math.min(8, Math.max(0.03, this.scale * factor)) / this.scale;
    this.scale *= factor;
    this.move((this.x - x) * (factor - 1), (this.y - y) * (factor - 1));
  }

  reveal(element) {
    const box = element.getBoundingClientRect();
    const area = this.stage.getBoundingClientRect();
    if (box.top >= area.top && box.bottom <= area.bottom && box.left >= area.left && box.right <= area.right) return;
    this.move((area.left + area.right - box.left - box.right) / 2, (area.top + area.bottom - box.top - box.bottom) / 2);
  }

  onWheel(event) {
    event.preventDefault();
    const area = this.stage.getBoundingClientRect();
    const pixels = event.deltaY * (event.deltaMode ? 30 : 1);
    this.zoom(Math.exp(-pixels / 400), event.clientX - area.left, event.clientY - area.top);
  }

  onKey(event) {
    const step = { ArrowLeft: [80, 0], ArrowRight: [-80, 0], ArrowUp: [0, 80], ArrowDown: [0, -80] }[event.key];
    const action = { "+": "in", "=": "in", "-": "out", 0: "fit" }[event.key];
    if (event.ctrlKey || event.metaKey || event.altKey || !(step || action)) return;
    event.preventDefault();
    if (step) this.move(...step);
    else this.act(action);
  }

  act(action) {
    if (action === "fit") this.fit();
    else this.zoom(action === "in" ? 1.25 : 0.8);
  }
}

function show() {
  const [, name = "summary", block] = /^#(\w+)(?:\/b(\d+))?$/.exec(location.hash) ?? [];
  if (name !== shown) {
    const link = /** @type {HTMLElement} */ (document.querySelector(`nav a[href="#${name}"]`));
    const template = document.getElementById(`view-${name}`);
    const fallback = document.getElementById(functions.includes(link) ? "view-missing" : "view-summary");
    main.replaceChildren(/** @type {HTMLTemplateElement} */ (template ?? fallback).content.cloneNode(true));
    if (!template && functions.includes(link)) main.querySelector("h1").textContent = link.firstChild.textContent;
    main.scrollTop = 0;
    document.querySelector("[aria-current]")?.removeAttribute("aria-current");
    link?.setAttribute("aria-current", "page");
    link?.scrollIntoView({ block: "nearest" });
    const stage = main.querySelector(".stage");
    viewer = stage && new Viewer(stage);
    shown = name;
    if (block === undefined) main.querySelector("tbody.h4")?.scrollIntoView({ block: "center" });
  }
  if (block !== undefined) choose(block);
}

// Marks a block in both the graph and the listing.
function choose(block, clicked) {
  main.querySelectorAll(".chosen").forEach((element) => element.classList.remove("chosen"));
  for (const element of main.querySelectorAll(`[data-block="${block}"]`)) {
    element.classList.add("chosen");
    if (element === clicked) continue;
    if (element.closest(".stage")) viewer.reveal(element);
    else element.scrollIntoView({ block: "center" });
  }
}

main.addEventListener("click", (event) => {
  const target = /** @type {HTMLElement} */ (event.target);
  const block = /** @type {HTMLElement} */ (target.closest("[data-block]"));
  if (target.dataset.zoom) viewer.act(target.dataset.zoom);
  else if (block && !target.closest("a") && !(target.closest(".stage") && viewer.dragged > 4)) {
    history.replaceState(null, "", `#${shown}/b${block.dataset.block}`);
    choose(block.dataset.block, block);
  }
});

search.addEventListener("input", () => {
  const words = search.value.toLowerCase().split(/\s+/).filter(Boolean);
  for (const link of functions) {
    const text = `${link.firstChild.textContent} ${link.lastChild.textContent}`.toLowerCase();
    link.hidden = !words.every((word) => text.includes(word));
  }
  const count = functions.filter((link) => !link.hidden).length;
  document.getElementById("found").textContent = words.length ? `${count} of ${functions.length} match` : "";
  rove(functions.find((link) => !link.hidden));
});

// The list is one stop for the Tab key, and the arrow keys move in it.
function rove(to) {
  for (const link of functions) link.tabIndex = link === to ? 0 : -1;
}

document.addEventListener("keydown", (event) => {
  const target = /** @type {HTMLElement} */ (event.target);
  const visible = functions.filter((link) => !link.hidden);
  const step = { ArrowDown: 1, ArrowUp: -1 }[event.key];
  if (event.key === "/" && target !== search) search.select();
  else if (event.key === "Enter" && target === search) visible[0]?.click();
  else if (step && target.closest?.("aside")) {
    const index = visible.indexOf(target) + step;
    const next = index < 0 ? search : visible[index];
    if (next && next !== search) rove(next);
    next?.focus();
  } else return;
  if (event.key === "/") search.focus();
  event.preventDefault();
});

const root = document.documentElement.classList;
const prefersDark = matchMedia("(prefers-color-scheme: dark)");
prefersDark.addEventListener("change", () => root.toggle("dark", prefersDark.matches));
root.toggle("dark", prefersDark.matches);
document.getElementById("theme").addEventListener("click", () => root.toggle("dark"));
addEventListener("hashchange", show);
rove(functions[0]);
show();
