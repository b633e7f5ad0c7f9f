// Unpacks the data, and puts the sections in order. One that has nothing to show gives null.

const SECTIONS = [
  ["Verdict", verdictSection],
  ["GPUs", ranksSection],
  ["Over time", timelineSection],
  ["The peak", contentsSection],
  ["Findings", findingsSection],
  ["Advice", adviceSection],
  ["Trade-off", curveSection],
  ["Other cards", gridSection],
  ["Segments", segmentsSection],
  ["Assumptions", assumptionsSection],
];

const SEARCH_SECTIONS = [
  ["The best", bestSection],
  ["Cost and time", tradeOffSection],
  ["Sizes and cards", sizesSection],
  ["Options", optionsSection],
  ["Failures", failuresSection],
];

function followTheme() {
  const system = matchMedia("(prefers-color-scheme: dark)");
  const { dataset } = document.documentElement;
  const use = (isDark) => {
    dataset.theme = isDark ? "dark" : "light";
    dispatchEvent(new Event("themechange"));
  };
  use(system.matches);
  system.onchange = () => use(system.matches);
  document.getElementById("theme").onclick = () => use(dataset.theme === "light");
}

// In a frame's srcdoc, as in a notebook, "#advice" is an address of the page around it, and
// following it would load that page into the frame. scrollIntoView() would move that page too.
function keepLinksInFrame() {
  if (window === top) return;
  addEventListener("click", (event) => {
    const link = event.target.closest?.("a[href^='#']");
    if (!link) return;
    event.preventDefault();
    const target = document.getElementById(link.getAttribute("href").slice(1));
    const covered = parseFloat(getComputedStyle(document.documentElement).scrollPaddingTop);
    scrollBy(0, target.getBoundingClientRect().top - covered);
  });
}

function unpacked(base64) {
  const text = atob(base64);
  const bytes = new Uint8Array(text.length);
  for (let i = 0; i < text.length; i++) bytes[i] = text.charCodeAt(i);
  return new Response(new Response(bytes).body.pipeThrough(new DecompressionStream("deflate")))
    .json();
}

async function showReport(main) {
  const report = await unpacked(document.getElementById("data").textContent);
  const isSearch = "search" in report;
  const history = isSearch ? null : new MemoryHistory(report);
  document.title = isSearch ? `search: ${report.search}` :
                              `${verdictText(report.result.verdict)}: ${report.trace}`;
  for (const [name, make] of isSearch ? SEARCH_SECTIONS : SECTIONS) {
    const made = make(report, history);
    if (!made) continue;
    main.append(made);
    document.querySelector("nav").append(
      Object.assign(element("a", name), { href: `#${made.id}` }));
  }
  if (location.hash) document.getElementById(location.hash.slice(1))?.scrollIntoView();
}

const main = document.querySelector("main");
followTheme();
keepLinksInFrame();
addEventListener("scroll", hideTooltip);
try {
  await showReport(main);
} catch (error) {
  main.append(element(
    "section",
    `This report cannot be shown: the file is damaged, or the browser is too old (${error}).`));
  throw error;
} finally {
  main.ariaBusy = "false";
}
