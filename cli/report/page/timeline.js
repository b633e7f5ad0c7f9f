// The timeline's controls: zooming by drag, wheel, button and key, the tooltip, and choosing a
// moment.

const FEWEST_MOMENTS = 12;
const TENSORS_IN_TOOLTIP = 4;

function showMoments(chart, begin, span) {
  const { moments } = chart.history;
  span = Math.min(moments, Math.max(FEWEST_MOMENTS, Math.round(span)));
  chart.begin = Math.max(0, Math.min(moments - span, Math.round(begin)));
  chart.end = chart.begin + span;
  chart.surface.redraw();
}

// The moment `around` stays where it is.
function zoom(chart, factor, around) {
  const span = chart.end - chart.begin;
  const wanted =
    Math.max(FEWEST_MOMENTS, factor < 1 ? Math.floor(span * factor) : Math.ceil(span * factor));
  const isShown = chart.selected >= chart.begin && chart.selected < chart.end;
  around ??= isShown ? chart.selected + 0.5 : chart.begin + span / 2;
  showMoments(chart, around - ((around - chart.begin) * wanted) / span, wanted);
}

function momentTooltip(history, { moment, category }) {
  const alive = history.aliveAt(moment).filter((one) => category < 0 || one.category === category);
  const total = bytesIn(alive);
  const newest = history.newestAt(moment);
  const [allocated, reserved] = [history.allocated[moment], history.reserved[moment]];
  const levels = `${sizeText(allocated)} allocated, ${sizeText(reserved)} reserved`;
  const title = category < 0 ?
    "The largest alive" :
    `${sizeText(total)} of ${history.categories[category].label}; the largest`;
  return [
    element("div", element("strong", history.placeText(moment)), element("div", levels)),
    newest && [element("div.faint", "Just allocated"), tensorRow(history, newest)],
    alive.length ? element("div.faint", title) : null,
    alive.slice(0, TENSORS_IN_TOOLTIP).map((one) => tensorRow(history, one)),
    alive[0]?.shape ? element("div.faint", "Shapes are at the traced batch size.") : null,
  ];
}

function followPointer(chart, select) {
  const { canvas } = chart.surface;
  const within = (x) => Math.max(chart.left, Math.min(chart.right, x));
  let [pressedAt, dragged] = [null, null];
  const rest = () => {
    pressedAt = dragged = null;
    chart.cursor.hidden = true;
    hideTooltip();
  };
  canvas.onpointerdown = (event) => {
    if (event.button !== 0) return;
    pressedAt = within(event.offsetX);
    canvas.setPointerCapture(event.pointerId);
  };
  canvas.onpointermove = (event) => {
    const x = within(event.offsetX);
    if (pressedAt !== null && (dragged || Math.abs(x - pressedAt) > 4)) {
      dragged = [Math.min(x, pressedAt), Math.max(x, pressedAt)];
      chart.placeCursor(...dragged);
      hideTooltip();
    } else {
      const point = chart.pointAt(x, event.offsetY);
      chart.placeCursor(chart.x(point.moment + 0.5), chart.x(point.moment + 0.5));
      showTooltip(event, momentTooltip(chart.history, point));
    }
  };
  canvas.onpointerup = (event) => {
    if (dragged) {
      const [begin, end] = dragged.map((x) => chart.momentAt(x));
      showMoments(chart, begin, end - begin);
    } else if (pressedAt !== null) {
      select(chart.pointAt(within(event.offsetX), event.offsetY).moment);
    }
    rest();
  };
  canvas.onpointerleave = canvas.onpointercancel = rest;
  canvas.ondblclick = () => showMoments(chart, 0, Infinity);
  // A plain turn of the wheel still scrolls the page. A pinch arrives as one with Ctrl.
  const onWheel = (event) => {
    const span = chart.end - chart.begin;
    const sideways = event.shiftKey ? event.deltaX || event.deltaY : event.deltaX;
    if (event.ctrlKey || event.metaKey) {
      zoom(
        chart, Math.exp(Math.max(-0.5, Math.min(0.5, event.deltaY / 100))),
        chart.momentAt(within(event.offsetX)));
    } else if (event.shiftKey || Math.abs(event.deltaX) > Math.abs(event.deltaY)) {
      showMoments(
        chart, chart.begin + Math.sign(sideways) * Math.ceil((Math.abs(sideways) * span) / 1000),
        span);
    } else {
      return;
    }
    rest();
    event.preventDefault();
  };
  canvas.addEventListener("wheel", onWheel, { passive: false });
}

function followKeys(chart, select) {
  const move = (direction) => {
    const span = chart.end - chart.begin;
    const moment = Math.max(
      0, Math.min(chart.history.moments - 1, chart.selected + direction * Math.ceil(span / 100)));
    select(moment);
    if (moment < chart.begin || moment >= chart.end) showMoments(chart, moment - span / 2, span);
  };
  const actions = {
    ArrowLeft: () => move(-1),
    ArrowRight: () => move(1),
    "+": () => zoom(chart, 0.5),
    "=": () => zoom(chart, 0.5),
    "-": () => zoom(chart, 2),
    0: () => showMoments(chart, 0, Infinity),
  };
  chart.surface.canvas.tabIndex = 0;
  chart.surface.canvas.onkeydown = (event) => {
    if (event.ctrlKey || event.metaKey || event.altKey || !actions[event.key]) return;
    actions[event.key]();
    event.preventDefault();
  };
}

// Choosing a moment is announced as a "moment" event, which any section may send.
function selectMoment(moment) { dispatchEvent(new CustomEvent("moment", { detail: moment })); }

function timelineSection(report, history) {
  const chart = new TimelineChart(report, history);
  const shown = element("span.shown");
  const drawChart = chart.surface.draw;
  chart.surface.draw = () => {
    drawChart();
    const span = chart.end - chart.begin;
    const part = span < history.moments ? `${span.toLocaleString("en")} of` : "All";
    shown.textContent = `${part} ${counted(history.moments, "moment")}`;
  };
  addEventListener("moment", ({ detail }) => {
    chart.selected = detail;
    chart.surface.redraw();
  });
  followPointer(chart, selectMoment);
  followKeys(chart, selectMoment);

  const wholeCard = button("Whole card", () => {
    wholeCard.ariaPressed = chart.showsCard = !chart.showsCard;
    chart.surface.redraw();
  });
  wholeCard.ariaPressed = chart.showsCard;
  const controls = [
    button("Zoom in", () => zoom(chart, 0.5)),
    button("Zoom out", () => zoom(chart, 2)),
    button("Whole run", () => showMoments(chart, 0, Infinity)),
    chart.capacity + chart.spill > chart.fullest ? wholeCard : null,
  ];
  const about = [
    "Hover for tensors and source lines, click to list them below, and drag to zoom.",
    history.failure === null ? null : " It is drawn as on a card with no limit.",
    drawnRankText(report),
    report.result.devices.length > 1 ? " This is the fullest device." : null,
  ];
  return section(
    "timeline",
    "Memory over time",
    about,
    controls,
    element("div.chart", chart.surface.canvas, chart.cursor),
    legend([history.outside, ...history.used, CACHE]),
    element(
      "p.faint.small", shown,
      ". Each is one action of the allocator, so width shows order and not duration."),
  );
}
