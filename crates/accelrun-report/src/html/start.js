// Fills the page, and opens what its address names.

function followAddress() {
  const { id, test, words } = readAddress();
  hideDetails();
  byId("search").value = words;
  search();
  byId("unknown")?.remove();
  if (id !== null && !test) {
    byId("notices").append(Object.assign(notice("remark", `This report has no test ${id}`), { id: "unknown" }));
  }
  if (!test) return;
  const link = [...document.links].find((one) => one.test === test && one.offsetParent);
  openDetails(test, link);
  (link ?? details).scrollIntoView({ block: link?.closest("#failures") ? "nearest" : "start" });
}

showHeading();
showNotices();
showFailures();
showTime();
showNotableTests();
showPlaces();
showLongest();
showSkips();
showVariants();
startTimeline((test) => (test ? openDetails(test, canvas) : closeDetails()));
byId("search").oninput = ({ target }) => searchFor(target.value);
byId("found").onclick = () => jumpTo("tests");
onkeydown = (event) => {
  if (event.key !== "Escape" || !view.chosen) return;
  // In the search box it would also clear the words.
  event.preventDefault();
  closeDetails();
};
onhashchange = followAddress;
// After a reload the open test may be in another place than before.
if (readAddress().test) history.scrollRestoration = "manual";
followAddress();
