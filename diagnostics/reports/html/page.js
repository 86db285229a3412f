"use strict";

function showDecidingLine() {
  const line = document.querySelector(".deciding");
  if (line) line.parentElement.scrollTop = line.offsetTop - line.parentElement.clientHeight / 2;
}

function search(words) {
  let total = 0;
  for (const log of document.querySelectorAll(".log")) {
    let found = 0;
    for (const line of log.children) {
      line.hidden = !line.textContent.toLowerCase().includes(words);
      found += line.hidden ? 0 : 1;
    }
    if (words) log.parentElement.open = found > 0;
    total += found;
  }
  document.getElementById("found").textContent = words ? `${total} found` : "";
  if (!words) showDecidingLine();
}

document.getElementById("search")?.addEventListener("input", (event) => search(event.target.value.toLowerCase()));
showDecidingLine();
