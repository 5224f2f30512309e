/* eslint no-useless-escape: off -- this is put inside a script element, which its own end tag would close. */
// Uses the page of odd_names.S as a person would. A failure shows on the console.
(async () => {
  const find = (selector) => document.querySelector(selector);
  const check = (what, holds) => {
    if (!holds) throw new Error(what);
  };
  const settle = () => new Promise((resolve) => setTimeout(resolve, 50));
  const press = (key) => document.activeElement.dispatchEvent(new KeyboardEvent("keydown", { key, bubbles: true }));
  const click = (element) => element.dispatchEvent(new MouseEvent("click", { bubbles: true }));
  const type = (text) => {
    find("#search").value = text;
    find("#search").dispatchEvent(new Event("input"));
  };
  const listed = () => [...document.querySelectorAll("#functions a")].filter((link) => link.offsetParent);
  const box = () => find(".stage svg").getBoundingClientRect();

  check("it opens on the summary", find("main h1").textContent === "./app");
  press("/");
  check("a slash goes to the search", document.activeElement === find("#search"));
  type("MAIN app");
  check("search narrows the list", listed().length === 1 && listed()[0].textContent.startsWith("main"));
  press("ArrowDown");
  check("an arrow key enters the list", document.activeElement === listed()[0]);
  type("<script>");
  check("the odd name is text", listed()[0].textContent.startsWith("<\/script><script>window.ran=1"));
  find("#search").focus();
  press("Enter");
  await settle();
  check("Enter opens its graph", find(".stage svg").ariaLabel.startsWith("<\/script>"));

  const width = box().width;
  click(find('[data-zoom="in"]'));
  check("the button zooms in", box().width > width * 1.2);
  find(".stage").dispatchEvent(new WheelEvent("wheel", { deltaY: 300, cancelable: true }));
  check("the wheel zooms out", box().width < width);
  find(".stage").focus();
  const top = box().top;
  press("ArrowDown");
  check("a key pans", box().top < top - 50);
  click(find('.stage [data-block="1"]'));
  check("a block leads to its code", find(".listing .chosen").textContent.includes("jne"));

  find('header a[href="#loops"]').click();
  await settle();
  find("main td a").click();
  await settle();
  check("a loop leads to its header", location.hash === "#f0/b1" && find(".stage .chosen"));

  const paper = () => getComputedStyle(find(".paper")).fill;
  const light = paper();
  find("#theme").click();
  check("pictures follow the theme", paper() !== light);

  type("");
  for (const link of listed().slice(0, 31)) {
    link.click();
    await settle();
    for (const card of document.querySelectorAll(".stage [data-block]")) {
      const outline = card.querySelector(".outline").getBBox();
      const inside = ({ x, width }) => x >= outline.x && x + width <= outline.x + outline.width;
      check("text stays in its box", [...card.querySelectorAll("text")].every((text) => inside(text.getBBox())));
    }
  }
  check("a cold function says how to draw it", find("main").textContent.includes("too cold"));
  check("no name ran as script", window.ran === undefined);
  document.body.dataset.checks = "passed";
})();
