// Fills the page, and opens what its address names.

function followAddress() {
  const { id, test, words } = readAddress();
  byId("search").value = words;
  if (words !== searched) search();
  byId("unknown")?.remove();
  if (id !== null && !test) {
    byId("notices").append(Object.assign(notice("remark", `This report has no test ${id}`), { id: "unknown" }));
  }
  const left = openedFrom;
  if (test !== view.chosen) hideDetails();
  if (!test && left) giveFocus(left);
  if (!test || test === view.chosen) return;
  const links = [...document.links].filter((one) => one.test === test);
  const link = [test.lastOpenedFrom, ...links].find((one) => one?.offsetParent);
  openDetails(test, link);
  (link ?? details).scrollIntoView({ block: link?.closest("#failures") ? "nearest" : "start" });
}

document.body.classList.toggle("several", several);
showHeading();
showNotices();
showFailures();
showTime();
showLists();
showPlaces();
showStarts();
showLongest();
showSkips();
showVariants();
startTimeline((test) => (test ? chooseTest(test, canvas) : closeDetails()));
byId("search").oninput = onTyping;
onkeydown = (event) => {
  if (event.key !== "Escape" || !view.chosen) return;
  // In the search box, Escape would also clear the query.
  event.preventDefault();
  closeDetails();
};
onpopstate = followAddress;
// After a reload the open test may be in another place than before.
if (readAddress().test) history.scrollRestoration = "manual";
followAddress();
